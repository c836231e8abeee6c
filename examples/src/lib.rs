//! The faulty C parser that `parse` and `parse_folder` share, behind an offloaded function.

use std::ffi::{CString, c_char, c_int};
use std::io;

use offload::offload;

unsafe extern "C" {
    fn sheet_total(text: *const c_char, total: &mut i64) -> c_int;
}

/// The sum of the scores on a sheet, whose format `sheet.c` describes.
///
/// # Errors
/// The parser's own error, or the death of the sink in which it ran.
#[offload]
pub fn total(sheet: &[u8]) -> io::Result<i64> {
    let (text, mut total) = (CString::new(sheet)?, 0);
    // SAFETY: the text ends with a zero, as the parser asks. Its own faults end only the sink.
    match unsafe { sheet_total(text.as_ptr(), &mut total) } {
        0 => Ok(total),
        code => Err(io::Error::from_raw_os_error(code)),
    }
}
