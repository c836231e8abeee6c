use offload::offload;

#[offload]
fn wrong_type(n: u32) -> String {
    n
}

#[offload]
fn unknown_name<T>() -> u32 {
    missing + 1
}

#[offload]
fn half_typed(n: u32) -> u32 {
    n.
}

#[offload]
fn unknown_type(_mesh: &Mesh) {}

fn main() {
    wrong_type(1);
    unknown_name::<u8>();
    half_typed_call(1).run().unwrap();
}
