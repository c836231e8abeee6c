use offload::offload;

fn size<T>() -> usize {
    0
}

#[derive(serde::Serialize, serde::Deserialize)]
struct Sizes;

impl Sizes {
    #[offload]
    fn size<T>() -> usize {
        size_of::<T>()
    }
}

trait Named {
    fn name(&self) -> String;
}

impl Named for Sizes {
    #[offload]
    fn name(&self) -> String {
        "sizes".to_owned()
    }
}

fn main() {
    Sizes::size::<u8>();
    Sizes.name();
}
