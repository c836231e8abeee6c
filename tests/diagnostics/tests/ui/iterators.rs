use offload::offload;

struct Opaque;

#[offload]
fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(' ')
}

#[offload]
fn count<'a>(words: impl Iterator<Item = &'a str>) -> usize {
    words.count()
}

#[offload]
fn boxed() -> Box<dyn Iterator<Item = u8>> {
    Box::new(0..1)
}

#[offload]
fn reversible() -> impl DoubleEndedIterator<Item = u8> {
    0..1
}

#[offload]
fn exact(numbers: impl ExactSizeIterator<Item = u8>) -> usize {
    numbers.len()
}

#[offload]
fn drain(values: &mut Vec<u8>) -> impl Iterator<Item = u8> {
    values.drain(..)
}

#[offload]
fn opaque() -> impl Iterator<Item = Opaque> {
    [Opaque].into_iter()
}

#[offload]
fn files(_all: Vec<std::fs::File>) {}

fn main() {
    assert_eq!(words("a b").count(), 2);
    assert_eq!(reversible().count(), 1);
}
