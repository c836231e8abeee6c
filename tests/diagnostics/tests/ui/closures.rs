use offload::offload;

#[offload]
fn opaque(f: impl Fn(u32) -> u32) -> u32 {
    f(1)
}

#[offload]
fn bounded<F>(f: &mut F)
where
    F: FnMut(),
{
    f()
}

#[offload]
fn boxed(_f: Box<dyn FnOnce()>) {}

#[offload]
fn pointer(_f: fn()) {}

fn main() {
    opaque(|n| n + 1);
    opaque_call(|n| n + 1).run().unwrap();
    bounded(&mut || ());
    boxed(Box::new(|| ()));
    pointer(main);
}
