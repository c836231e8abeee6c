//! Architectures, under the names that Rust, `uname` and ELF give them.

/// An instruction set with its word size and byte order.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Arch {
    /// As in `std::env::consts::ARCH`.
    pub(super) name: &'static str,
    pub(super) machine: Machine,
    /// The usual Rust target.
    pub(super) triple: &'static str,
    /// Debian's name for the C toolchain and its library folders.
    pub(super) gnu: &'static str,
}

/// What an ELF header says about the CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Machine {
    pub(super) number: u16,
    pub(super) is_64: bool,
    pub(super) big_endian: bool,
}

const fn arch(
    name: &'static str,
    (number, bits, big_endian): (u16, u8, bool),
    triple: &'static str,
    gnu: &'static str,
) -> Arch {
    Arch { name, machine: Machine { number, is_64: bits == 64, big_endian }, triple, gnu }
}

#[rustfmt::skip]
static ALL: [Arch; 11] = [
    arch("x86_64", (62, 64, false), "x86_64-unknown-linux-gnu", "x86_64-linux-gnu"),
    arch("x86", (3, 32, false), "i686-unknown-linux-gnu", "i686-linux-gnu"),
    arch("aarch64", (183, 64, false), "aarch64-unknown-linux-gnu", "aarch64-linux-gnu"),
    arch("arm", (40, 32, false), "armv7-unknown-linux-gnueabihf", "arm-linux-gnueabihf"),
    arch("riscv64", (243, 64, false), "riscv64gc-unknown-linux-gnu", "riscv64-linux-gnu"),
    arch("s390x", (22, 64, true), "s390x-unknown-linux-gnu", "s390x-linux-gnu"),
    arch("powerpc64", (21, 64, false), "powerpc64le-unknown-linux-gnu", "powerpc64le-linux-gnu"),
    arch("powerpc64", (21, 64, true), "powerpc64-unknown-linux-gnu", "powerpc64-linux-gnu"),
    arch("powerpc", (20, 32, true), "powerpc-unknown-linux-gnu", "powerpc-linux-gnu"),
    arch("loongarch64", (258, 64, false), "loongarch64-unknown-linux-gnu", "loongarch64-linux-gnu"),
    arch("sparc64", (43, 64, true), "sparc64-unknown-linux-gnu", "sparc64-linux-gnu"),
];

impl Arch {
    /// The architecture of this build.
    pub(super) fn native() -> Option<&'static Self> {
        Self::find(std::env::consts::ARCH, cfg!(target_endian = "big"))
    }

    /// From `uname -m`, or from a triple or its first word.
    pub(super) fn named(name: &str) -> Option<&'static Self> {
        match first_word(name) {
            "amd64" => Self::find("x86_64", false),
            "i386" | "i486" | "i586" | "i686" => Self::find("x86", false),
            "arm64" => Self::find("aarch64", false),
            "ppc64le" | "powerpc64le" => Self::find("powerpc64", false),
            "ppc64" | "powerpc64" => Self::find("powerpc64", true),
            "ppc" => Self::find("powerpc", true),
            word if word.starts_with("riscv64") => Self::find("riscv64", false),
            word if word.starts_with("arm") || word.starts_with("thumb") => {
                Self::find("arm", word.starts_with("armeb") || word.ends_with('b'))
            }
            word => ALL.iter().find(|arch| arch.name == word),
        }
    }

    /// From the path of glibc's or musl's loader, on x86 and ARM.
    pub(super) fn of_loader(path: &str) -> Option<&'static Self> {
        Self::named(match path.rsplit('/').next()?.rsplit_once(".so.")? {
            ("ld-linux", "2") => "i686",
            ("ld-linux", "3") => "arm",
            ("ld-linux-x86-64", _) => "x86_64",
            (name, _) => name.strip_prefix("ld-linux-").or(name.strip_prefix("ld-musl-"))?,
        })
    }

    pub(super) fn of_machine(machine: Machine) -> Option<&'static Self> {
        ALL.iter().find(|arch| arch.machine == machine)
    }

    fn find(name: &str, big_endian: bool) -> Option<&'static Self> {
        ALL.iter().find(|arch| arch.name == name && arch.machine.big_endian == big_endian)
    }

    /// Whether a kernel of this architecture may run 32-bit programs of `other`.
    pub(super) fn may_also_run(&self, other: &Self) -> bool {
        matches!((self.name, other.name), ("x86_64", "x86") | ("aarch64", "arm"))
    }
}

pub(super) fn first_word(triple: &str) -> &str {
    triple.split('-').next().unwrap_or(triple)
}

/// Orders the generations of 32-bit ARM and x86, which are targets of their own and not features.
pub(super) fn generation(name: &str) -> u32 {
    match first_word(name) {
        "arm" => 6,
        word => ["armv", "thumbv", "i"]
            .iter()
            .find_map(|prefix| word.strip_prefix(prefix)?.chars().next()?.to_digit(10))
            .unwrap_or(0),
    }
}
