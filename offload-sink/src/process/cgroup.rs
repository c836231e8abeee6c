//! The limits of this process's control group.

use std::fs;
use std::path::Path;

/// The lowest memory limit, in bytes, of this process's cgroup and those above it, in v1 or v2.
pub fn memory_limit() -> Option<u64> {
    lowest_limit(&fs::read_to_string("/proc/self/cgroup").ok()?, Path::new("/sys/fs/cgroup"))
}

/// Each line of `groups` is `ID:CONTROLLERS:/PATH`, and v2 names no controller.
fn lowest_limit(groups: &str, root: &Path) -> Option<u64> {
    let of_line = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let file = match controllers {
            "" => "memory.max",
            _ if controllers.split(',').any(|name| name == "memory") => "memory.limit_in_bytes",
            _ => return None,
        };
        let read = |group| fs::read_to_string(root.join(controllers).join(group).join(file)).ok();
        Path::new(group).ancestors().filter_map(|group| read(group)?.trim().parse().ok()).min()
    };
    groups.lines().filter_map(of_line).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_above_a_group_counts_in_both_versions() {
        let root = std::env::temp_dir().join(format!("offload-cgroup-{}", std::process::id()));
        for (file, limit) in [
            ("job/memory.max", "2000\n"),
            ("job/step/memory.max", "max\n"),
            ("memory/memory.limit_in_bytes", "9223372036854771712\n"),
            ("memory/job/memory.limit_in_bytes", "1000\n"),
            ("cpu,memory/memory.limit_in_bytes", "3000\n"),
        ] {
            fs::create_dir_all(root.join(file).parent().unwrap()).unwrap();
            fs::write(root.join(file), limit).unwrap();
        }
        let groups = [
            "0::/job/step",
            "4:memory:/job/step\n0::/",
            "2:cpu,memory:/unseen",
            "1:cpu:/job\n0::/",
        ];
        let limits = groups.map(|groups| lowest_limit(groups, &root));
        fs::remove_dir_all(root).unwrap();
        assert_eq!(limits, [Some(2000), Some(1000), Some(3000), None]);
    }
}
