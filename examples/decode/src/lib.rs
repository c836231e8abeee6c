//! Decodes PNG and XML with the system's C libraries, in a sandbox. Its users need to know nothing of that.

pub mod png;
pub mod xml;

use std::io;
use std::time::Duration;

use offload::offload;

const LIMIT: Duration = Duration::from_secs(10);

#[offload(sandbox, kill_after = LIMIT)]
pub fn decode_png(bytes: &[u8]) -> io::Result<png::Image> {
    png::decode(bytes)
}

#[offload(sandbox, kill_after = LIMIT)]
pub fn text_of_xml(bytes: &[u8]) -> io::Result<String> {
    xml::text(bytes)
}
