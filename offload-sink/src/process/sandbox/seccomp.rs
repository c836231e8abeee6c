//! Compiling rules for system calls into a filter. See `seccomp(2)`.

use std::ffi::{c_int, c_long};
use std::io;

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W,
    sock_filter,
};

/// The `AUDIT_ARCH_*` of this target. A call in any other convention has other numbers.
const ARCH: u32 = if cfg!(target_arch = "x86_64") { 0xc000_003e } else { 0xc000_00b7 };

/// Places in `seccomp_data`. The low half of an argument comes first on both targets.
const NUMBER_AT: u32 = 0;
const ARCH_AT: u32 = 4;
const ARGUMENTS_AT: u32 = 16;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Verdict {
    Allow,
    /// The call fails with this `errno`.
    Refuse(c_int),
}

/// The C library falls back on an older call after this, so a new one of its own breaks nothing.
const UNLISTED: Verdict = Verdict::Refuse(libc::ENOSYS);

/// Holds if the `mask` bits of an argument, which is an `int`, equal `value`.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Test {
    pub(super) argument: u32,
    pub(super) mask: c_int,
    pub(super) value: c_int,
}

/// The first case whose tests all hold decides.
#[derive(Clone, PartialEq)]
pub(super) struct Rule {
    pub(super) cases: Vec<(Vec<Test>, Verdict)>,
    pub(super) otherwise: Verdict,
}

impl From<Verdict> for Rule {
    fn from(otherwise: Verdict) -> Self {
        Self { cases: Vec::new(), otherwise }
    }
}

/// Filters the calls of this thread, and of those that it starts. Each number may have one rule.
pub(super) fn install(rules: Vec<(c_long, Rule)>) -> io::Result<()> {
    let mut code = vec![load(ARCH_AT), jump(BPF_JEQ, ARCH, 1, 0), give(UNLISTED), load(NUMBER_AT)];
    code.extend(search(&runs(rules)));
    let program = libc::sock_fprog { len: code.len() as u16, filter: code.as_mut_ptr() };
    let mode = libc::SECCOMP_SET_MODE_FILTER as usize;
    // SAFETY: the program is valid during the call.
    super::check(unsafe { libc::syscall(libc::SYS_seccomp, mode, 0usize, &program) }).map(drop)
}

/// Cuts all numbers into runs that have one rule, each with its first number.
fn runs(mut rules: Vec<(c_long, Rule)>) -> Vec<(u32, Rule)> {
    rules.sort_unstable_by_key(|(number, _)| *number);
    let mut runs = vec![(0, UNLISTED.into())];
    for (number, rule) in rules {
        runs.pop_if(|(first, _)| *first == number as u32);
        runs.extend([(number as u32, rule), (number as u32 + 1, UNLISTED.into())]);
    }
    runs.dedup_by(|next, run| next.1 == run.1);
    runs
}

/// A binary search. The kernel runs the filter for every number as it installs it, so a list would
/// slow the start.
fn search(runs: &[(u32, Rule)]) -> Vec<sock_filter> {
    if let [(_, rule)] = runs {
        return decide(rule);
    }
    let (below, above) = runs.split_at(runs.len() / 2);
    let (middle, below) = (above[0].0, search(below));
    let fork = match u8::try_from(below.len()) {
        Ok(near) => vec![jump(BPF_JGE, middle, near, 0)],
        Err(_) => vec![jump(BPF_JGE, middle, 0, 1), jump(BPF_JA, below.len() as u32, 0, 0)],
    };
    [fork, below, search(above)].concat()
}

fn decide(rule: &Rule) -> Vec<sock_filter> {
    let case = |(tests, verdict): &(Vec<Test>, Verdict)| {
        tests.iter().rfold(vec![give(*verdict)], |rest, test| {
            let mut code = vec![load(ARGUMENTS_AT + 8 * test.argument)];
            code.extend((test.mask != !0).then(|| step(BPF_ALU | BPF_AND, test.mask as u32)));
            code.push(jump(BPF_JEQ, test.value as u32, 0, rest.len() as u8));
            [code, rest].concat()
        })
    };
    rule.cases.iter().flat_map(case).chain([give(rule.otherwise)]).collect()
}

fn step(code: u32, k: u32) -> sock_filter {
    sock_filter { code: (code | BPF_K) as u16, jt: 0, jf: 0, k }
}

fn load(at: u32) -> sock_filter {
    step(BPF_LD | BPF_W | BPF_ABS, at)
}

/// Skips `jt` steps if the comparison with `k` holds, and `jf` otherwise.
fn jump(comparison: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { jt, jf, ..step(BPF_JMP | comparison, k) }
}

fn give(verdict: Verdict) -> sock_filter {
    match verdict {
        Verdict::Allow => step(BPF_RET, libc::SECCOMP_RET_ALLOW),
        Verdict::Refuse(errno) => step(BPF_RET, libc::SECCOMP_RET_ERRNO | errno as u32),
    }
}
