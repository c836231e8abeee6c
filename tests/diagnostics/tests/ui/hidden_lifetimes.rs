#![allow(mismatched_lifetime_syntaxes)]

use offload::offload;

#[derive(serde::Serialize, serde::Deserialize)]
struct View<'a>(&'a str);

#[offload]
fn result(text: &str) -> View {
    View(text)
}

#[offload]
fn inside(view: View) -> Result<Vec<View>, String> {
    Ok(vec![view])
}

#[offload]
fn written_back(_view: &mut View) {}

#[offload]
fn without_serde(_out: &mut std::fmt::Formatter) {}

fn main() {
    result("a").0.len();
    inside_call(View("a")).run().unwrap().is_ok();
    written_back_call(&mut View("a")).run().unwrap();
}
