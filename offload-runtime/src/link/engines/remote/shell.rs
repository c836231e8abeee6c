//! Writing text so that a POSIX shell reads it as text.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

/// `words` as a shell's command line, with quotes only where they are needed.
pub(super) fn join(words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Vec<u8> {
    words.into_iter().map(|word| quote(word.as_ref().as_bytes())).collect::<Vec<_>>().join(&b' ')
}

fn quote(word: &[u8]) -> Vec<u8> {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"%+-./:=@_".contains(byte);
    if !word.is_empty() && word.iter().all(is_plain) {
        return word.to_vec();
    }
    let inside = word.split(|&byte| byte == b'\'').collect::<Vec<_>>().join(&br"'\''"[..]);
    [b"'", &inside[..], b"'"].concat()
}
