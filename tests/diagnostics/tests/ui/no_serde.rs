use std::fs::File;

use offload::offload;

struct Mesh;
struct Flaw;

#[offload]
fn by_value(_mesh: Mesh, _fine: u32) {}

#[offload]
fn by_ref(_files: &[File]) {}

#[offload]
fn optional(_mesh: Option<&Mesh>) {}

#[offload]
fn by_mut(_mesh: &mut Mesh) {}

#[offload]
fn result() -> Vec<Mesh> {
    vec![]
}

#[offload]
fn error() -> Result<u32, Flaw> {
    Err(Flaw)
}

impl Mesh {
    #[offload]
    fn method(&self) {}
}

fn main() {
    by_value(Mesh, 1);
    by_value_call(Mesh, 1).run().unwrap();
    by_ref(&[]);
    optional(None);
    by_mut(&mut Mesh);
    result_call().run().unwrap().len();
    error().is_ok();
    Mesh.method();
}
