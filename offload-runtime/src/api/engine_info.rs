//! What hardware an engine offers.

use std::fmt;

use offload_sink::wire::message::Message;

use crate::Result;
use crate::builtin;

/// The hardware that a sink on an engine can use, from [`Engine::info`](crate::Engine::info).
///
/// The counts leave out what `taskset`, a cpuset or a cgroup's limits withhold.
///
/// ```
/// let info = offload::Engine::local().info()?;
/// assert_eq!(info.arch, std::env::consts::ARCH);
/// assert!(1 <= info.cores && info.cores <= info.threads);
/// println!("{info}");
/// # Ok::<(), offload::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct EngineInfo {
    /// The sink's own [`std::env::consts::ARCH`].
    pub arch: String,
    /// The name of the CPU or the board, or an empty string if Linux gives none.
    pub model: String,
    /// How many physical cores are usable.
    pub cores: usize,
    /// How many hardware threads are usable.
    pub threads: usize,
    /// The physical memory in bytes, or the cgroup's limit if that is lower.
    pub memory: u64,
    /// The caches of the first usable core, nearest first. Some machines report none.
    pub caches: Vec<CacheInfo>,
    /// The CPU's features, sorted and named as in `#[target_feature]`, such as `avx2` or `neon`.
    ///
    /// It is empty on architectures other than x86, AArch64 and s390x.
    pub features: Vec<String>,
}

/// One of a CPU's caches.
///
/// ```
/// let caches = offload::Engine::local().info()?.caches;
/// let tile = caches.iter().find(|cache| cache.level == 2).map_or(256 << 10, |cache| cache.size);
/// assert!(tile >= 1024);
/// # Ok::<(), offload::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CacheInfo {
    /// 1 for the cache that is nearest to the core.
    pub level: u8,
    /// Whether it holds data, and not only instructions.
    pub holds_data: bool,
    /// Its size in bytes.
    pub size: u64,
    /// The size of one line in bytes, or zero if Linux does not know.
    pub line_size: u64,
}

/// One line, such as `x86_64, 8 cores, 16 threads, 31.2 GiB`.
impl fmt::Display for EngineInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { arch, model, cores, threads, memory, .. } = self;
        let plural = |count: &usize| if *count == 1 { "" } else { "s" };
        write!(f, "{arch}, {cores} core{}, {threads} thread{}", plural(cores), plural(threads))?;
        write!(f, ", {:.1} GiB", *memory as f64 / f64::from(1 << 30))?;
        if model.is_empty() { Ok(()) } else { write!(f, " ({model})") }
    }
}

impl EngineInfo {
    pub(super) fn put(&self, message: &mut Message<'_>) {
        let Self { arch, model, cores, threads, memory, caches, features } = self;
        let caches: Vec<_> =
            caches.iter().map(|c| (c.level, c.holds_data, c.size, c.line_size)).collect();
        builtin::put(message, &(arch, model, cores, threads, memory, caches, features));
    }

    pub(super) fn take(misc: &mut &[u8]) -> Result<Self> {
        let (arch, model, cores, threads, memory, caches, features) = builtin::take(misc)?;
        let cache =
            |(level, holds_data, size, line_size)| CacheInfo { level, holds_data, size, line_size };
        let caches = Vec::into_iter(caches).map(cache).collect();
        Ok(Self { arch, model, cores, threads, memory, caches, features })
    }
}
