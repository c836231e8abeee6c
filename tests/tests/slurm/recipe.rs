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
    let calls: Vec<_> = (0..100).map(|seed| simulate_call(seed).on(&pool).spawn()).collect();
    let total: offload::Result<u64> = calls.into_iter().map(|call| call.wait()).sum();
    println!("{}", total?);
    Ok(())
}
