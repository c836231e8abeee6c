//! libxml2, with a common mistake: it is told to replace entities, so a document can have it read any file.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::{io, ptr};

/// `XML_PARSE_NOENT`, `XML_PARSE_NOERROR` and `XML_PARSE_NOWARNING`.
const OPTIONS: c_int = 1 << 1 | 1 << 5 | 1 << 6;

#[link(name = "xml2")]
unsafe extern "C" {
    fn xmlReadMemory(
        bytes: *const u8,
        len: c_int,
        url: *const c_char,
        encoding: *const c_char,
        options: c_int,
    ) -> *mut c_void;
    fn xmlDocGetRootElement(document: *const c_void) -> *mut c_void;
    fn xmlNodeGetContent(node: *const c_void) -> *mut c_char;
    fn xmlFreeDoc(document: *mut c_void);
    static xmlFree: unsafe extern "C" fn(*mut c_void);
}

/// All the text of a document, without its tags.
pub fn text(bytes: &[u8]) -> io::Result<String> {
    let len = c_int::try_from(bytes.len()).map_err(io::Error::other)?;
    // SAFETY: each of these functions takes a null pointer, and the text is copied before it is freed.
    let text = unsafe {
        let document = xmlReadMemory(bytes.as_ptr(), len, ptr::null(), ptr::null(), OPTIONS);
        let content = xmlNodeGetContent(xmlDocGetRootElement(document));
        let text =
            (!content.is_null()).then(|| CStr::from_ptr(content).to_string_lossy().into_owned());
        xmlFree(content.cast());
        xmlFreeDoc(document);
        text
    };
    text.ok_or_else(|| io::Error::new(io::ErrorKind::InvalidData, "it is not well-formed XML"))
}
