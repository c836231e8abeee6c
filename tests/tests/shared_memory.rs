//! A long-lived source neither leaks shared memory nor runs out of it.

use std::time::Duration;
use std::{fs, mem};

use offload::{Buffer, Engine, Pipeline, Place, Process, offload};
use offload_tests::{all_threads_are, alone, eventually, send_signal, shared_memory, tests};
use rustix::process::{Resource, Rlimit};

const SOON: Duration = Duration::from_secs(30);
const MIB: usize = 1 << 20;

/// Returns whether it was all zeros.
#[offload]
fn fill(buffer: &mut Buffer<u8>, value: u8) -> bool {
    let was_zeros = *buffer.map() == *vec![0; buffer.len()];
    let bytes = vec![value; buffer.len()];
    buffer.map_mut().copy_from_slice(&bytes);
    was_zeros
}

#[offload]
fn count(buffers: &[&Buffer<u8>]) -> usize {
    buffers.len()
}

#[offload]
fn echo(bytes: &[u8]) -> Vec<u8> {
    bytes.to_vec()
}

fn local() -> Process {
    Process::new(&Engine::local()).unwrap()
}

fn limit_file_size(bytes: usize) {
    let limit = Some(bytes as u64);
    rustix::process::setrlimit(Resource::Fsize, Rlimit { current: limit, maximum: limit }).unwrap();
}

fn while_stopped(process: &Process, work: impl FnOnce()) {
    send_signal(process.id(), libc::SIGSTOP);
    eventually(SOON, "it stops", || all_threads_are('T', process.id()));
    work();
    send_signal(process.id(), libc::SIGCONT);
}

/// Makes buffers of these sizes one at a time, and has each of two sinks use them.
fn churn(sinks: &[Process; 2], sizes: impl Iterator<Item = usize>) {
    for size in sizes {
        let mut buffer = Buffer::zeroed(size).unwrap();
        assert!(sinks[0].install(|| fill(&mut buffer, 1)), "a new buffer holds old bytes");
        assert!(!sinks[1].install(|| fill(&mut buffer, 2)));
        assert!(buffer.map() == vec![2; size]);
    }
}

/// Makes a system call fail whose argument at `index` has this value, in this thread and its children.
fn refuse(call: libc::c_long, index: usize, value: libc::c_int) {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W, seccomp_data};
    let step = |code: u32, k: u32, jf: u8| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let low_half = if cfg!(target_endian = "big") { 4 } else { 0 };
    let argument = mem::offset_of!(seccomp_data, args) + 8 * index + low_half;
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, mem::offset_of!(seccomp_data, nr) as u32, 0),
        step(BPF_JMP | BPF_JEQ, call as u32, 3),
        step(BPF_LD | BPF_W | BPF_ABS, argument as u32, 0),
        step(BPF_JMP | BPF_JEQ, value as u32, 1),
        step(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32, 0),
        step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    rustix::thread::set_no_new_privs(true).unwrap();
    // SAFETY: the program is valid, and the kernel copies it.
    assert_eq!(
        unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) },
        0
    );
}

tests! {
    fn a_stopped_sink_forgets_every_buffer_that_was_dropped_meanwhile() {
        let process = local();
        let mappings = || fs::read_to_string(format!("/proc/{}/maps", process.id())).unwrap().matches("memfd:offload").count();
        // Every other one, so that the kernel cannot merge their mappings.
        let buffers: Vec<_> = (0..30_000).map(|_| Buffer::zeroed(1).unwrap()).collect();
        for some in buffers.chunks(1000) {
            assert_eq!(process.install(|| count(&Vec::from_iter(some.iter().step_by(2)))), 500);
        }
        assert!(mappings() > 10_000);
        while_stopped(&process, || drop(buffers));
        eventually(SOON, "the sink unmaps them", || mappings() < 20);
        assert_eq!(Pipeline::new(&process).unwrap().install(|| echo(&[1])), [1]);
    }

    fn buffers_never_use_up_the_file_size_limit() {
        alone(|| {
            limit_file_size(16 * MIB);
            let sizes = [MIB, 1, 3 * MIB, 70_000, 14 * MIB, 14 * MIB].into_iter().cycle();
            churn(&[local(), local()], sizes.take(36));
        });
    }

    fn a_buffer_that_a_stopped_sink_has_mapped_is_not_reused_until_it_is_reaped() {
        alone(|| {
            limit_file_size(16 * MIB);
            let (process, mut buffer) = (local(), Buffer::zeroed(14 * MIB).unwrap());
            process.install(|| fill(&mut buffer, 1));
            send_signal(process.id(), libc::SIGSTOP);
            eventually(SOON, "it stops", || all_threads_are('T', process.id()));
            drop(buffer);
            assert!(shared_memory() < MIB as u64);
            let error = Buffer::<u8>::zeroed(14 * MIB).unwrap_err();
            assert!(error.to_string().contains("ulimit -f"), "{error}");
            process.kill();
            assert!(Buffer::<u8>::zeroed(14 * MIB).unwrap().map() == vec![0; 14 * MIB]);
        });
    }

    fn pipelines_give_their_memory_back_and_never_use_up_the_file_size_limit() {
        alone(|| {
            limit_file_size(32 * MIB);
            let (process, large) = (local(), vec![3; 100_000]);
            for round in 0..1500 {
                let bytes = if round % 4 == 0 { &large[..] } else { &[1] };
                assert!(Pipeline::new(&process).unwrap().install(|| echo(bytes)) == bytes);
            }
            drop([(); 200].map(|()| Pipeline::new(&process).unwrap()));
            eventually(SOON, "memory returns", || shared_memory() < 100_000);
        });
    }

    fn growing_arguments_never_use_up_the_file_size_limit() {
        alone(|| {
            limit_file_size(16 * MIB);
            let process = local();
            for mebibytes in [1, 2, 4, 7, 11, 13] {
                let bytes = vec![mebibytes as u8; mebibytes * MIB];
                assert!(process.install(|| echo(&bytes)) == bytes);
            }
        });
    }

    fn memory_returns_where_madvise_may_not_remove_it() {
        alone(|| {
            refuse(libc::SYS_madvise, 2, libc::MADV_REMOVE);
            let sinks = [local(), local()];
            churn(&sinks, [8 * MIB; 4].into_iter());
            assert_eq!(sinks[0].install(|| echo(&vec![1; 8 * MIB])).len(), 8 * MIB);
            eventually(SOON, "memory returns", || shared_memory() < MIB as u64);
        });
    }

    fn memory_is_used_again_where_no_page_can_be_given_back() {
        alone(|| {
            // As under gVisor.
            refuse(libc::SYS_madvise, 2, libc::MADV_REMOVE);
            refuse(libc::SYS_fallocate, 1, libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE);
            let sinks = [local(), local()];
            churn(&sinks, [MIB; 100].into_iter());
            for round in 0..100 {
                let pipeline = Pipeline::new(&sinks[0]).unwrap();
                assert!(pipeline.install(|| echo(&[round; 100_000])) == [round; 100_000]);
            }
            assert!(shared_memory() < 32 * MIB as u64, "{} bytes", shared_memory());
        });
    }
}
