//! Playing a kernel that lacks something, with a seccomp filter on this thread and what it starts.

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter};
use rustix::process::Resource;

/// From now on, `RLIMIT_DATA` can be set to no effect, as before Linux 4.7.
pub fn ignore_limits_on_data() {
    let argument = |index: u32| load(16 + 8 * index + 4 * u32::from(cfg!(target_endian = "big")));
    install(&mut [
        load(0),
        compare(libc::SYS_prlimit64 as u32, 0, 5),
        argument(1),
        compare(Resource::Data as u32, 0, 3),
        argument(2),
        compare(0, 1, 0),
        give(libc::SECCOMP_RET_ERRNO),
        give(libc::SECCOMP_RET_ALLOW),
    ]);
}

/// From now on, that call fails with `ENOSYS`.
pub fn refuse_system_call(number: libc::c_long) {
    let refusal = give(libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32);
    install(&mut [load(0), compare(number as u32, 0, 1), refusal, give(libc::SECCOMP_RET_ALLOW)]);
}

fn load(offset: u32) -> sock_filter {
    sock_filter { code: (BPF_LD | BPF_W | BPF_ABS) as u16, jt: 0, jf: 0, k: offset }
}

fn compare(value: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { code: (BPF_JMP | BPF_JEQ | BPF_K) as u16, jt, jf, k: value }
}

fn give(verdict: u32) -> sock_filter {
    sock_filter { code: (BPF_RET | BPF_K) as u16, jt: 0, jf: 0, k: verdict }
}

fn install(filter: &mut [sock_filter]) {
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    rustix::thread::set_no_new_privs(true).unwrap();
    // SAFETY: the program is valid during the call.
    let code = unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) };
    assert_eq!(code, 0);
}
