use std::rc::Rc;

use offload::offload;

#[derive(serde::Serialize, serde::Deserialize)]
struct Local {
    #[serde(skip)]
    cache: Rc<()>,
}

#[offload]
fn touch(_local: &mut Local) {}

fn main() {
    touch(&mut Local { cache: Rc::new(()) });
    let _ = touch_call(&mut Local { cache: Rc::new(()) });
}
