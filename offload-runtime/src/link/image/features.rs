//! CPU features, under the names that rustc and Linux give them.

/// Features whose flags in `/proc/cpuinfo` differ from rustc's name. Those with no flag belong to
/// the kernel or are hints, so compiled code runs without them.
fn renamed(arch: &str, feature: &str) -> Option<&'static [&'static str]> {
    Some(match (arch, feature) {
        ("x86" | "x86_64", feature) => match feature {
            "sse3" => &["pni"],
            "sse4.1" => &["sse4_1"],
            "sse4.2" => &["sse4_2"],
            "cmpxchg16b" => &["cx16"],
            "lzcnt" => &["abm"],
            "sha" => &["sha_ni"],
            "lahfsahf" => &["lahf_lm"],
            "prfchw" => &["3dnowprefetch"],
            "ermsb" | "x87" | "xsaves" | "kl" | "widekl" => &[],
            "amx-bf16" => &["amx_bf16"],
            "amx-int8" => &["amx_int8"],
            "amx-tile" => &["amx_tile"],
            "avxvnni" => &["avx_vnni"],
            "avx512bf16" => &["avx512_bf16"],
            "avx512bitalg" => &["avx512_bitalg"],
            "avx512fp16" => &["avx512_fp16"],
            "avx512vbmi2" => &["avx512_vbmi2"],
            "avx512vnni" => &["avx512_vnni"],
            "avx512vp2intersect" => &["avx512_vp2intersect"],
            "avx512vpopcntdq" => &["avx512_vpopcntdq"],
            _ => return None,
        },
        ("aarch64", feature) => match feature {
            "neon" => &["asimd"],
            "aes" => &["aes", "pmull"],
            "sha2" => &["sha1", "sha2"],
            "sha3" => &["sha3", "sha512"],
            "sm4" => &["sm3", "sm4"],
            "crc" => &["crc32"],
            "lse" => &["atomics"],
            "lse2" => &["uscat"],
            "rdm" => &["asimdrdm"],
            "fp16" => &["fphp", "asimdhp"],
            "dotprod" => &["asimddp"],
            "fhm" => &["asimdfhm"],
            "rcpc" => &["lrcpc"],
            "rcpc2" => &["ilrcpc"],
            "dpb" => &["dcpop"],
            "dpb2" => &["dcpodp"],
            "jsconv" => &["jscvt"],
            "frintts" => &["frint"],
            "rand" => &["rng"],
            "f32mm" => &["svef32mm"],
            "f64mm" => &["svef64mm"],
            "sve2-aes" => &["sveaes"],
            "sve2-bitperm" => &["svebitperm"],
            "sve2-sha3" => &["svesha3"],
            "sve2-sm4" => &["svesm4"],
            "bti" | "lor" | "mte" | "pan" | "pmuv3" | "ras" | "spe" | "ssbs" | "vh" => &[],
            // A nightly rustc lists whole revisions, besides the features that make them up.
            _ if feature.starts_with("v8") || feature.starts_with("v9") => &[],
            _ => return None,
        },
        ("s390x", feature) => match feature {
            "vector" => &["vx"],
            "vector-packed-decimal" => &["vxd"],
            "vector-enhancements-1" | "miscellaneous-extensions-2" => &["vxe"],
            "vector-enhancements-2" | "miscellaneous-extensions-3" => &["vxe2"],
            "vector-packed-decimal-enhancement" => &["vxp"],
            "vector-packed-decimal-enhancement-2" => &["vxp2"],
            "nnp-assist" => &["nnpa"],
            _ => return None,
        },
        _ => return None,
    })
}

/// Whether the flags of `/proc/cpuinfo` show a feature. One that they cannot show counts as missing.
pub(super) fn in_flags(arch: &str, flags: &str, feature: &str) -> bool {
    // RISC-V joins its extensions with underscores.
    let separates = |c: char| c.is_whitespace() || (c == '_' && arch == "riscv64");
    let listed = |flag: &&str| flags.split(separates).any(|word| word.eq_ignore_ascii_case(flag));
    renamed(arch, feature).unwrap_or(&[feature]).iter().all(listed)
}

/// Whether the CPU that runs this code has a feature.
pub(super) fn in_this_cpu(feature: &str) -> bool {
    static FLAGS: std::sync::OnceLock<String> = std::sync::OnceLock::new();
    let arch = std::env::consts::ARCH;
    let read_flags = || {
        let text = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let mut fields = text.lines().filter_map(|line| line.split_once(':'));
        let names = ["flags", "Features", "features", "isa"];
        fields.find(|(name, _)| names.contains(&name.trim())).unwrap_or_default().1.to_owned()
    };
    renamed(arch, feature).is_some_and(<[_]>::is_empty)
        || detect(feature).unwrap_or_else(|| in_flags(arch, FLAGS.get_or_init(read_flags), feature))
}

/// Orders builds: wider vectors first, then more features.
pub(super) fn rank(features: &[String]) -> (Option<usize>, usize) {
    let by_width = ["sse4.2", "avx", "avx2", "avx512f", "sve", "sve2"];
    (by_width.iter().rposition(|wide| features.iter().any(|f| f == wide)), features.len())
}

/// Lists the features beyond the architecture's baseline.
macro_rules! optional_features {
    ($($feature:tt)*) => {
        /// The optional features that this executable was compiled to use.
        pub(super) fn of_this_build() -> Vec<String> {
            let all: &[(&str, bool)] = &[$(($feature, cfg!(target_feature = $feature))),*];
            all.iter().filter(|(_, used)| *used).map(|(name, _)| (*name).to_owned()).collect()
        }

        /// Asks the CPU, which knows more than the kernel lists, and is right under an emulator.
        #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
        fn detect(feature: &str) -> Option<bool> {
            match feature {
                $($feature => Some(is_x86_feature_detected!($feature)),)*
                _ => None,
            }
        }

        #[cfg(not(any(target_arch = "x86", target_arch = "x86_64")))]
        fn detect(_feature: &str) -> Option<bool> {
            None
        }
    };
}

#[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
optional_features! {
    "adx" "aes" "avx" "avx2" "avx512bf16" "avx512bitalg" "avx512bw" "avx512cd" "avx512dq" "avx512f"
    "avx512fp16" "avx512ifma" "avx512vbmi" "avx512vbmi2" "avx512vl" "avx512vnni"
    "avx512vp2intersect" "avx512vpopcntdq" "avxifma" "avxneconvert" "avxvnni" "avxvnniint16"
    "avxvnniint8" "bmi1" "bmi2" "cmpxchg16b" "f16c" "fma" "gfni" "lzcnt" "movbe" "pclmulqdq"
    "popcnt" "rdrand" "rdseed" "sha" "sha512" "sm3" "sm4" "sse3" "sse4.1" "sse4.2" "sse4a" "ssse3"
    "tbm" "vaes" "vpclmulqdq" "xsave" "xsavec" "xsaveopt" "xsaves"
}

#[cfg(target_arch = "aarch64")]
optional_features! {
    "aes" "bf16" "crc" "dit" "dotprod" "dpb" "dpb2" "f32mm" "f64mm" "fcma" "fhm" "flagm" "fp16"
    "frintts" "i8mm" "jsconv" "lse" "paca" "pacg" "rand" "rcpc" "rcpc2" "rdm" "sb" "sha2" "sha3"
    "sm4" "sve" "sve2" "sve2-aes" "sve2-bitperm" "sve2-sha3" "sve2-sm4"
}

#[cfg(target_arch = "s390x")]
optional_features! { "vector" "vector-enhancements-1" "vector-enhancements-2" "nnp-assist" }

#[cfg(not(any(
    target_arch = "x86",
    target_arch = "x86_64",
    target_arch = "aarch64",
    target_arch = "s390x"
)))]
optional_features! {}
