use offload::offload;

#[offload]
struct Mesh;

#[offload]
const fn constant() -> u32 {
    1
}

#[offload(sorce)]
fn misspelt() {}

#[offload]
#[target_feature(enable = "aes")]
unsafe fn tuned() {}

trait Shape {
    #[offload]
    fn area(&self) -> f64;
}

macro_rules! methods {
    () => {
        fn hidden() {}
    };
}

#[offload]
impl Mesh {
    methods!();
}

const ONE: u32 = constant();

fn main() {
    constant_call().run().unwrap();
    misspelt_call().run().unwrap();
    Mesh::hidden();
}
