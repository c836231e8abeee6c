//! Asking Linux and the CPU what this process can use.

use std::collections::HashSet;
use std::num::NonZero;
use std::path::Path;
use std::{fs, thread};

use offload_sink::process::{cgroup, cpus};

use super::engine_info::{CacheInfo, EngineInfo};
use crate::{Result, sync};

pub(super) fn describe() -> Result<EngineInfo> {
    let (cpus, threads) = (cpus::of_the_process(), usable_threads()?);
    Ok(EngineInfo {
        arch: std::env::consts::ARCH.to_owned(),
        model: model(),
        cores: cores(&cpus).clamp(1, threads),
        threads,
        memory: memory(),
        caches: caches(cpus.first().copied().unwrap_or(0)),
        features: features(),
    })
}

/// The standard library knows about cgroup quotas, but asks the calling thread, which may be pinned.
fn usable_threads() -> Result<usize> {
    let count = sync::spawn("info", thread::available_parallelism)?.join();
    Ok(count.ok().and_then(Result::ok).map_or(1, NonZero::get))
}

fn read(path: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim_end_matches(['\n', '\0']).to_owned())
}

fn cores(cpus: &[usize]) -> usize {
    let siblings = |cpu: &usize| {
        read(format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"))
            .unwrap_or_else(|| cpu.to_string())
    };
    cpus.iter().map(siblings).collect::<HashSet<_>>().len()
}

fn model() -> String {
    let cpuinfo = read("/proc/cpuinfo").unwrap_or_default();
    let mut fields = cpuinfo.lines().filter_map(|line| line.split_once(':'));
    let named = fields.find(|(name, _)| matches!(name.trim(), "model name" | "Model Name" | "cpu"));
    let board = || read("/sys/firmware/devicetree/base/model");
    named.map(|(_, model)| model.trim().to_owned()).or_else(board).unwrap_or_default()
}

fn caches(cpu: usize) -> Vec<CacheInfo> {
    let cache = |folder: &Path| {
        let field = |name| read(folder.join(name));
        Some(CacheInfo {
            level: field("level")?.parse().ok()?,
            holds_data: field("type")? != "Instruction",
            size: field("size")?.strip_suffix('K')?.parse::<u64>().ok()? << 10,
            line_size: field("coherency_line_size").and_then(|n| n.parse().ok()).unwrap_or(0),
        })
    };
    let folders = fs::read_dir(format!("/sys/devices/system/cpu/cpu{cpu}/cache"));
    let mut caches: Vec<_> =
        folders.into_iter().flatten().filter_map(|entry| cache(&entry.ok()?.path())).collect();
    caches.sort_by_key(|cache| (cache.level, !cache.holds_data));
    caches
}

fn memory() -> u64 {
    let system = rustix::system::sysinfo();
    let total = (u128::from(system.totalram) * u128::from(system.mem_unit)) as u64;
    cgroup::memory_limit().map_or(total, |limit| limit.min(total))
}

/// Asks the CPU, because under an emulator `/proc/cpuinfo` describes the machine outside.
fn features() -> Vec<String> {
    #[allow(unused_macros, reason = "other architectures have no detection in stable Rust")]
    macro_rules! detect {
        ($has:ident: $($name:tt)*) => { &[$(($name, std::arch::$has!($name))),*] };
    }
    let known: &[(&str, bool)] = cfg_select! {
        any(target_arch = "x86", target_arch = "x86_64") => detect!(is_x86_feature_detected:
            "adx" "aes" "avx" "avx2" "avx512bf16" "avx512bitalg" "avx512bw" "avx512cd" "avx512dq"
            "avx512f" "avx512fp16" "avx512ifma" "avx512vbmi" "avx512vbmi2" "avx512vl" "avx512vnni"
            "avx512vpopcntdq" "avxvnni" "bmi1" "bmi2" "cmpxchg16b" "f16c" "fma" "gfni" "lzcnt"
            "movbe" "pclmulqdq" "popcnt" "rdrand" "rdseed" "sha" "sse" "sse2" "sse3" "sse4.1"
            "sse4.2" "sse4a" "ssse3" "vaes" "vpclmulqdq" "xsave"
        ),
        target_arch = "aarch64" => detect!(is_aarch64_feature_detected:
            "aes" "bf16" "crc" "dotprod" "f32mm" "f64mm" "fcma" "fhm" "fp16" "frintts" "i8mm"
            "jsconv" "lse" "neon" "rand" "rcpc" "rcpc2" "rdm" "sha2" "sha3" "sm4" "sve" "sve2"
        ),
        target_arch = "s390x" => detect!(is_s390x_feature_detected:
            "nnp-assist" "vector" "vector-enhancements-1" "vector-enhancements-2"
        ),
        _ => &[],
    };
    known.iter().filter(|(_, present)| *present).map(|(name, _)| (*name).to_owned()).collect()
}
