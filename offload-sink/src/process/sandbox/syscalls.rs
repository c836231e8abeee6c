//! The system calls that a confined sink may make.
//!
//! A call is listed if it acts only on the sink itself, on a descriptor that it has, or on a path that
//! every version of Landlock checks. So these are left out: `truncate`, `chmod`, `chown`, `utime`,
//! extended attributes, `inotify`, io_uring, System V IPC, `ptrace`, `process_vm_*` and `pidfd_*`. So are
//! `clone3` and `openat2`, whose flags a filter cannot see.

use std::ffi::{c_int, c_long};

use libc::*;

use super::seccomp::Verdict::{Allow, Refuse};
use super::seccomp::{Rule, Test};

#[rustfmt::skip]
const ALLOWED: &[c_long] = &[
    // Memory.
    SYS_brk, SYS_mmap, SYS_munmap, SYS_mremap, SYS_mprotect, SYS_madvise, SYS_msync, SYS_mlock,
    SYS_mlock2, SYS_munlock, SYS_membarrier, SYS_memfd_create, SYS_mbind, SYS_get_mempolicy,
    SYS_set_mempolicy,
    // Threads.
    SYS_futex, SYS_set_robust_list, SYS_set_tid_address, SYS_rseq, SYS_sched_yield, SYS_getcpu,
    SYS_sched_getaffinity, SYS_sched_getparam, SYS_sched_getscheduler, SYS_sched_get_priority_max,
    SYS_sched_get_priority_min, SYS_exit, SYS_exit_group, SYS_wait4, SYS_waitid,
    // Its own signals.
    SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_rt_sigpending, SYS_rt_sigsuspend,
    SYS_rt_sigtimedwait, SYS_sigaltstack, SYS_signalfd4, SYS_restart_syscall,
    // Time.
    SYS_clock_gettime, SYS_clock_getres, SYS_clock_nanosleep, SYS_nanosleep, SYS_gettimeofday,
    SYS_times, SYS_getitimer, SYS_setitimer, SYS_timer_create, SYS_timer_settime, SYS_timer_gettime,
    SYS_timer_getoverrun, SYS_timer_delete, SYS_timerfd_create, SYS_timerfd_settime,
    SYS_timerfd_gettime,
    // Who and where it is.
    SYS_getpid, SYS_gettid, SYS_getppid, SYS_getuid, SYS_geteuid, SYS_getresuid, SYS_getgid,
    SYS_getegid, SYS_getresgid, SYS_getgroups, SYS_getrusage, SYS_getpriority, SYS_uname, SYS_sysinfo,
    SYS_getrandom, SYS_getcwd, SYS_chdir, SYS_fchdir, SYS_umask,
    // Descriptors.
    SYS_read, SYS_readv, SYS_pread64, SYS_preadv, SYS_preadv2, SYS_write, SYS_writev, SYS_pwrite64,
    SYS_pwritev, SYS_pwritev2, SYS_lseek, SYS_close, SYS_close_range, SYS_dup, SYS_dup3, SYS_pipe2,
    SYS_eventfd2, SYS_splice, SYS_tee, SYS_copy_file_range, SYS_ftruncate, SYS_fallocate, SYS_fsync,
    SYS_fdatasync, SYS_flock, SYS_getdents64, SYS_ppoll, SYS_pselect6, SYS_epoll_create1,
    SYS_epoll_ctl, SYS_epoll_pwait, SYS_epoll_pwait2,
    // Sockets that it has.
    SYS_recvfrom, SYS_recvmsg, SYS_recvmmsg, SYS_shutdown, SYS_accept, SYS_accept4, SYS_getsockname,
    SYS_getpeername, SYS_getsockopt,
    // Metadata.
    SYS_fstat, SYS_newfstatat, SYS_statx, SYS_statfs, SYS_fstatfs, SYS_faccessat, SYS_faccessat2,
    SYS_readlinkat,
    // Paths that Landlock checks.
    SYS_mkdirat, SYS_unlinkat, SYS_renameat2, SYS_linkat,
];

#[cfg(target_arch = "x86_64")]
#[rustfmt::skip]
const ALLOWED_ON_THIS_TARGET: &[c_long] = &[
    SYS_arch_prctl, SYS_time, SYS_alarm, SYS_pause, SYS_getpgrp, SYS_getrlimit, SYS_dup2, SYS_pipe,
    SYS_poll, SYS_select, SYS_epoll_create, SYS_epoll_wait, SYS_sendfile, SYS_fadvise64, SYS_stat,
    SYS_lstat, SYS_access, SYS_readlink, SYS_mkdir, SYS_rmdir, SYS_unlink, SYS_rename, SYS_renameat,
    SYS_link,
];

/// `renameat`, `sendfile`, `getrlimit` and `fadvise64`, which `libc` does not name for every C library.
#[cfg(target_arch = "aarch64")]
const ALLOWED_ON_THIS_TARGET: &[c_long] = &[38, 71, 163, 223];

pub(super) fn rules(network: bool) -> Vec<(c_long, Rule)> {
    let own_process = || only(one_of(0, &[std::process::id() as c_int]));
    let calling_thread = || only(one_of(0, &[0]));
    let with_network = || Rule::from(if network { Allow } else { Refuse(EPERM) });
    // With this flag, a TCP socket that it was handed would connect.
    let send = |flags| if network { Allow.into() } else { only([vec![none(flags, MSG_FASTOPEN)]]) };
    let mut rules = vec![
        (SYS_clone, only([vec![all(0, CLONE_THREAD)]])),
        (SYS_execve, Refuse(EPERM).into()),
        (SYS_kill, own_process()),
        (SYS_tgkill, own_process()),
        (SYS_rt_sigqueueinfo, own_process()),
        (SYS_rt_tgsigqueueinfo, own_process()),
        (SYS_sched_setaffinity, calling_thread()),
        (SYS_prlimit64, calling_thread()),
        (SYS_prctl, only(one_of(0, &[PR_SET_NAME, PR_GET_NAME, PR_GET_DUMPABLE, PR_SET_VMA]))),
        (SYS_openat, open(2)),
        (SYS_fcntl, fcntl()),
        (SYS_ioctl, ioctl()),
        // A datagram socket could send to any named one.
        (SYS_socketpair, only([vec![is(0, AF_UNIX), socket_type(SOCK_STREAM)]])),
        (SYS_socket, if network { internet_socket() } else { Refuse(EPERM).into() }),
        // The source would wait for so long when it closed a socket that it had been sent.
        (
            SYS_setsockopt,
            Rule {
                cases: vec![(vec![is(1, SOL_SOCKET), is(2, SO_LINGER)], Refuse(EPERM))],
                otherwise: Allow,
            },
        ),
        (SYS_connect, with_network()),
        (SYS_bind, with_network()),
        (SYS_listen, with_network()),
        (SYS_sendto, send(3)),
        (SYS_sendmsg, send(2)),
        (SYS_sendmmsg, send(3)),
    ];
    #[cfg(target_arch = "x86_64")]
    rules.extend([
        (SYS_open, open(1)),
        (SYS_creat, only([vec![none(1, (S_ISUID | S_ISGID) as c_int)]])),
    ]);
    let plain = ALLOWED.iter().chain(ALLOWED_ON_THIS_TARGET);
    rules.extend(plain.map(|&number| (number, Allow.into())));
    rules
}

/// The mode follows the argument with the `flags`.
fn open(flags: u32) -> Rule {
    const ACCESS: c_int = O_WRONLY | O_RDWR;
    let makes_a_file = [O_CREAT, O_TMPFILE].map(|flag| all(flags, flag));
    let sets_an_id = [S_ISUID, S_ISGID].map(|bit| all(flags + 1, bit as c_int));
    let mut cases = vec![
        // Landlock sees this truncation only from its third version.
        vec![Test { argument: flags, mask: ACCESS | O_TRUNC, value: O_RDONLY | O_TRUNC }],
        // This opens for neither reading nor writing, so Landlock asks for no right.
        vec![all(flags, ACCESS)],
    ];
    cases.extend(makes_a_file.iter().flat_map(|&makes| sets_an_id.map(|sets| vec![makes, sets])));
    Rule {
        cases: cases.into_iter().map(|tests| (tests, Refuse(EACCES))).collect(),
        otherwise: Allow,
    }
}

/// Nothing that has the kernel signal another process, as `F_SETOWN` and `O_ASYNC` do.
fn fcntl() -> Rule {
    #[rustfmt::skip]
    let commands = one_of(1, &[
        F_GETFD, F_SETFD, F_GETFL, F_DUPFD, F_DUPFD_CLOEXEC, F_GETLK, F_SETLK, F_SETLKW, F_OFD_GETLK,
        F_OFD_SETLK, F_OFD_SETLKW, F_GETPIPE_SZ, F_GET_SEALS, F_ADD_SEALS,
    ]);
    only(commands.into_iter().chain([vec![is(1, F_SETFL), none(2, O_ASYNC)]]))
}

fn ioctl() -> Rule {
    let requests = [FIONREAD, FIONBIO, FIOCLEX, FIONCLEX, TCGETS, TIOCGWINSZ];
    Rule { otherwise: Refuse(ENOTTY), ..only(one_of(1, &requests.map(|it| it as c_int))) }
}

/// TCP and UDP. Any other protocol would be more of the kernel to attack.
fn internet_socket() -> Rule {
    let kinds =
        [(SOCK_STREAM, 0), (SOCK_STREAM, IPPROTO_TCP), (SOCK_DGRAM, 0), (SOCK_DGRAM, IPPROTO_UDP)];
    only([AF_INET, AF_INET6].into_iter().flat_map(|family| {
        kinds.map(|(kind, protocol)| vec![is(0, family), socket_type(kind), is(2, protocol)])
    }))
}

fn socket_type(value: c_int) -> Test {
    Test { argument: 1, mask: !(SOCK_CLOEXEC | SOCK_NONBLOCK), value }
}

fn only(cases: impl IntoIterator<Item = Vec<Test>>) -> Rule {
    Rule {
        cases: cases.into_iter().map(|tests| (tests, Allow)).collect(),
        otherwise: Refuse(EPERM),
    }
}

fn one_of(argument: u32, values: &[c_int]) -> Vec<Vec<Test>> {
    values.iter().map(|&value| vec![is(argument, value)]).collect()
}

fn is(argument: u32, value: c_int) -> Test {
    Test { argument, mask: !0, value }
}

fn all(argument: u32, bits: c_int) -> Test {
    Test { argument, mask: bits, value: bits }
}

fn none(argument: u32, bits: c_int) -> Test {
    Test { argument, mask: bits, value: 0 }
}
