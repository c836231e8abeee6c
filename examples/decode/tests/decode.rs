use std::{fs, io};

use offload_decode::{decode_png, text_of_xml, xml};

const PNG: &[u8] = include_bytes!("red-green.png");

#[test]
fn a_picture_is_decoded_and_a_broken_one_is_an_error() {
    let image = decode_png(PNG).unwrap();
    assert_eq!(
        (image.width, image.height, &image.rgba[..]),
        (2, 1, &[255, 0, 0, 255, 0, 255, 0, 255][..])
    );
    assert_eq!(decode_png(&PNG[..45]).err().unwrap().kind(), io::ErrorKind::InvalidData);
}

#[test]
fn a_document_is_decoded_and_a_broken_one_is_an_error() {
    assert_eq!(text_of_xml(b"<a>one <b>&amp;</b> two</a>").unwrap(), "one & two");
    assert_eq!(text_of_xml(b"<a>").unwrap_err().kind(), io::ErrorKind::InvalidData);
}

#[test]
fn a_document_cannot_have_the_parser_read_a_file() {
    let secret = concat!(env!("CARGO_TARGET_TMPDIR"), "/secret");
    fs::write(secret, "a secret").unwrap();
    let document = format!(
        "<!DOCTYPE a [<!ENTITY file SYSTEM '{}'>]><a>[&file;]</a>",
        secret.replace(' ', "%20")
    );
    assert_eq!(xml::text(document.as_bytes()).unwrap(), "[a secret]");
    let confined = text_of_xml(document.as_bytes()).map_err(|error| error.kind());
    assert!(
        matches!(confined.as_deref(), Ok("[]") | Err(io::ErrorKind::InvalidData)),
        "{confined:?}"
    );
}
