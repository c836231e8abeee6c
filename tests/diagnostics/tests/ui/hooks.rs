#[offload::on_start]
fn with_parameter(_level: u32) {}

#[offload::on_start]
fn generic<T>() {}

#[offload::on_stop]
fn with_value() -> u32 {
    1
}

#[offload::on_stop(late)]
fn with_option() {}

#[offload::on_start]
static NOT_A_FUNCTION: u32 = 1;

fn main() {}
