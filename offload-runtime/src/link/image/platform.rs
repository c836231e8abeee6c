//! What an engine can run.

use std::borrow::Cow;
use std::fmt;

use super::arch::{Arch, first_word, generation};
use super::features;

/// An engine's architecture, byte order and CPU features, and its C library if that is known.
#[derive(Clone, Debug)]
pub(crate) struct Platform {
    /// A triple, or what `uname -m` prints.
    name: Cow<'static, str>,
    pub(super) arch: Option<&'static Arch>,
    cpu: Cpu,
    pub(super) libc: Option<Libc>,
}

#[derive(Clone, Debug)]
enum Cpu {
    This,
    /// An emulator, which is trusted with its target's baseline only.
    Baseline,
    /// The flags of its `/proc/cpuinfo`.
    Flags(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Libc {
    Gnu,
    Musl,
}

impl Libc {
    pub(super) const NATIVE: Self = if cfg!(target_env = "musl") { Self::Musl } else { Self::Gnu };

    pub(super) fn of_triple(triple: &str) -> Option<Self> {
        match triple.rsplit('-').next()? {
            last if last.starts_with("gnu") => Some(Self::Gnu),
            last if last.starts_with("musl") => Some(Self::Musl),
            _ => None,
        }
    }
}

impl Platform {
    /// This machine.
    pub(crate) fn local() -> Self {
        let name = std::env::consts::ARCH.into();
        Self { name, arch: Arch::native(), cpu: Cpu::This, libc: Some(Libc::NATIVE) }
    }

    /// An emulator of a Rust target.
    pub(crate) fn of_triple(triple: &str) -> Self {
        let name = triple.trim().to_ascii_lowercase();
        let (arch, libc) = (Arch::named(&name), Libc::of_triple(&name));
        Self { name: name.into(), arch, cpu: Cpu::Baseline, libc }
    }

    /// Another machine, from its `uname -m` and the flags or Features line of its `/proc/cpuinfo`.
    pub(crate) fn from_probe(uname_m: &str, cpuinfo_flags: &str) -> Self {
        let name = uname_m.trim().to_ascii_lowercase();
        let flags = cpuinfo_flags.split_once(':').map_or(cpuinfo_flags, |(_label, flags)| flags);
        let (arch, cpu) = (Arch::named(&name), Cpu::Flags(flags.to_owned()));
        Self { name: name.into(), arch, cpu, libc: None }
    }

    /// The 32-bit system on this 64-bit kernel, if `loaders`, a path on each line, has only its own.
    pub(crate) fn narrowed_to(&self, loaders: &str) -> Option<Self> {
        let name = match self.arch() {
            "aarch64" => "armv7l",
            "x86_64" => "i686",
            _ => return None,
        };
        let arch = Arch::named(name);
        let has = |arch| loaders.lines().any(|path| Arch::of_loader(path) == arch);
        (has(arch) && !has(self.arch)).then(|| Self { name: name.into(), arch, ..self.clone() })
    }

    /// A Xeon Phi x200, which has AVX-512 but not the parts that `x86-64-v4` adds to its foundation.
    pub(crate) fn knights_landing() -> Self {
        let flags = "fxsr sse sse2 pni ssse3 sse4_1 sse4_2 popcnt cx16 lahf_lm abm movbe aes \
            pclmulqdq xsave xsaveopt avx f16c fma avx2 bmi1 bmi2 rdrand rdseed adx 3dnowprefetch \
            avx512f avx512cd avx512er avx512pf";
        Self::from_probe("x86_64", flags)
    }

    /// The architecture, as in `std::env::consts::ARCH`.
    pub(crate) fn arch(&self) -> &str {
        self.arch.map_or(first_word(&self.name), |arch| arch.name)
    }

    pub(super) fn is_local(&self) -> bool {
        matches!(self.cpu, Cpu::This)
    }

    /// The Rust target to suggest.
    pub(super) fn triple(&self) -> Cow<'_, str> {
        match (self.arch, &self.cpu) {
            (_, Cpu::Baseline) => Cow::Borrowed(&self.name),
            (Some(arch), _) if self.runs_target(arch.triple) => arch.triple.into(),
            (Some(arch), _) if arch.name == "arm" => "arm-unknown-linux-gnueabihf".into(),
            _ => format!("{}-unknown-linux-gnu", self.name).into(),
        }
    }

    /// Whether it runs the baseline code of a Rust target.
    pub(super) fn runs_target(&self, triple: &str) -> bool {
        match self.arch {
            Some(arch) if Arch::named(triple) != Some(arch) => false,
            Some(_) => self.is_local() || generation(triple) <= generation(&self.name),
            None => first_word(triple) == first_word(&self.name),
        }
    }

    /// Whether an executable that the user named may run here. A 64-bit kernel often carries a
    /// 32-bit system.
    pub(super) fn may_run(&self, other: Option<&Arch>) -> bool {
        match (self.arch, other) {
            (Some(own), Some(other)) => {
                own == other || (matches!(self.cpu, Cpu::Flags(_)) && own.may_also_run(other))
            }
            (own, other) => own == other,
        }
    }

    /// Those of `features` that the CPU lacks.
    pub(super) fn lacks<'a>(&self, features: &'a [String]) -> Vec<&'a str> {
        let has = |feature: &str| match &self.cpu {
            Cpu::This => features::in_this_cpu(feature),
            Cpu::Baseline => features::in_flags(self.arch(), "", feature),
            Cpu::Flags(flags) => features::in_flags(self.arch(), flags, feature),
        };
        features.iter().map(String::as_str).filter(|feature| !has(feature)).collect()
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}
