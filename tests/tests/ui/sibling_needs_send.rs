use std::marker::PhantomData;

use offload::offload;

#[derive(serde::Serialize, serde::Deserialize)]
struct Local(PhantomData<*const ()>);

#[offload]
fn touch(_local: &mut Local) {}

fn main() {
    touch(&mut Local(PhantomData));
    let _ = touch_call(&mut Local(PhantomData));
}
