//! libpng's simplified reader.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::{io, mem, ptr};

use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;
const RGBA: u32 = 3;
const MOST_PIXELS: u64 = 1 << 26;

#[derive(Serialize, Deserialize)]
pub struct Image {
    pub width: u32,
    pub height: u32,
    pub rgba: Vec<u8>,
}

/// `png_image`.
#[repr(C)]
struct Reader {
    opaque: *mut c_void,
    version: u32,
    width: u32,
    height: u32,
    format: u32,
    flags: u32,
    colormap_entries: u32,
    warning_or_error: u32,
    message: [c_char; 64],
}

#[link(name = "png16")]
unsafe extern "C" {
    fn png_image_begin_read_from_memory(reader: &mut Reader, bytes: *const u8, len: usize)
    -> c_int;
    fn png_image_finish_read(
        reader: &mut Reader,
        background: *const c_void,
        pixels: *mut u8,
        stride: i32,
        colormap: *mut c_void,
    ) -> c_int;
    fn png_image_free(reader: &mut Reader);
}

impl Reader {
    fn check(&self, outcome: c_int) -> io::Result<()> {
        // SAFETY: libpng ends its message with a zero.
        let message = || unsafe { CStr::from_ptr(self.message.as_ptr()) }.to_string_lossy();
        if outcome == 0 {
            Err(io::Error::new(io::ErrorKind::InvalidData, message()))
        } else {
            Ok(())
        }
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        // SAFETY: it may be called in any state.
        unsafe { png_image_free(self) }
    }
}

pub fn decode(bytes: &[u8]) -> io::Result<Image> {
    // SAFETY: libpng wants all zeros, which is a valid `Reader`.
    let mut reader: Reader = unsafe { mem::zeroed() };
    reader.version = VERSION;
    // SAFETY: the bytes outlive the reader.
    let outcome =
        unsafe { png_image_begin_read_from_memory(&mut reader, bytes.as_ptr(), bytes.len()) };
    reader.check(outcome)?;
    let (width, height) = (reader.width, reader.height);
    if u64::from(width) * u64::from(height) > MOST_PIXELS {
        return Err(io::Error::new(
            io::ErrorKind::InvalidData,
            format!("{width} × {height} pixels are too many"),
        ));
    }
    let mut rgba = vec![0; 4 * width as usize * height as usize];
    reader.format = RGBA;
    // SAFETY: there is room for every pixel in that format.
    let outcome = unsafe {
        png_image_finish_read(&mut reader, ptr::null(), rgba.as_mut_ptr(), 0, ptr::null_mut())
    };
    reader.check(outcome).map(|()| Image { width, height, rgba })
}
