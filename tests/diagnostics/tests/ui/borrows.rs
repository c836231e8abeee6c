use offload::offload;

#[offload]
fn scale(by: &f32, values: &mut [f32]) {
    values.iter_mut().for_each(|value| *value *= by);
}

fn read_before_the_write_back() {
    let mut values = [1.0];
    let call = scale_call(&2.0, &mut values).spawn();
    println!("{values:?}");
    call.wait().unwrap();
}

fn change_before_the_call_starts() {
    let (mut by, mut values) = (2.0, [1.0]);
    let call = scale_call(&by, &mut values);
    by = 3.0;
    call.run().unwrap();
    println!("{by}");
}

fn main() {}
