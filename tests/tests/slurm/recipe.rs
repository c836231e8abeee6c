use offload::{Engine, Pool, Process, offload};

#[offload]
fn simulate(seed: u64) -> u64 {
    seed.wrapping_mul(6364136223846793005) >> 60
}

fn main() -> offload::Result<()> {
    let mut pool = Pool::builder();
    for engine in Engine::all()? {
        match engine.info() {
            Ok(info) => pool = pool.add(Process::builder(&engine), info.threads),
            Err(error) => eprintln!("going on without {engine}: {error}"),
        }
    }
    let pool = pool.build()?;
    let total: offload::Result<u64> = pool.map(0..100, simulate_call).sum();
    println!("{}", total?);
    Ok(())
}
