//! How far a grant reaches.

use std::ffi::{CString, OsStr};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use offload::{Place, Process, Sandbox, offload};
use offload_tests::{Folder, tests};

use crate::support::{engines, links};

/// Whether it can read the file, and whether it can write it.
#[offload]
fn rights(path: &OsStr) -> (bool, bool) {
    (fs::read(path).is_ok(), fs::write(path, "written").is_ok())
}

tests! {
    fn a_grant_covers_its_file_or_folder_and_nothing_beside_it() {
        let folder = Folder::new();
        let odd = Path::new(OsStr::from_bytes(b"not UTF-8 \xff '$x'"));
        let names = ["in/deep/file".as_ref(), "out/file".as_ref(), odd, "other".as_ref()];
        let paths = names.map(|name| folder.join(name));
        for path in &paths {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, "").unwrap();
        }
        std::os::unix::fs::symlink("../other", folder.join("out/way")).unwrap();
        let sandbox = Sandbox::new().read(folder.join("in")).write(folder.join("out")).write(&paths[2]);
        for engine in engines() {
            let process = Process::builder(&engine).sandbox(sandbox.clone()).build().unwrap();
            let of = |path: &Path| process.install(|| rights(path.as_os_str()));
            let found = paths.each_ref().map(|path| of(path));
            assert_eq!(found, [(true, false), (true, true), (true, true), (false, false)]);
            assert_eq!(["out/way", "out/../other"].map(|way| of(&folder.join(way))), [(false, false); 2]);
        }
    }

    fn dlopen_needs_a_grant() {
        #[offload]
        fn load(name: &str) -> bool {
            let name = CString::new(name).unwrap();
            // SAFETY: it is a part of the C library.
            !unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_NOW) }.is_null()
        }
        for engine in links() {
            let loads = |sandbox| {
                Process::builder(&engine).sandbox(sandbox).build().unwrap().install(|| load("libresolv.so.2"))
            };
            assert!(!loads(Sandbox::new()));
            assert!(loads(Sandbox::new().read("/usr").read("/lib")));
        }
    }
}
