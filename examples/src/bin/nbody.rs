//! The n-body simulation of the Computer Language Benchmarks Game, run in a sink.
//!
//! `nbody [STEPS]` prints the energy of the system before and after so many steps (default 1,000).

use std::f64::consts::PI;

use offload::offload;
use serde::{Deserialize, Serialize};

const DAYS_PER_YEAR: f64 = 365.24;
const SOLAR_MASS: f64 = 4.0 * PI * PI;
const TIME_STEP: f64 = 0.01;

#[derive(Serialize, Deserialize)]
struct Body {
    position: [f64; 3],
    velocity: [f64; 3],
    mass: f64,
}

#[offload]
fn advance(bodies: &mut [Body], steps: u64) {
    for _ in 0..steps {
        let mut rest = &mut *bodies;
        while let [body, others @ ..] = rest {
            for other in others.iter_mut() {
                let apart = difference(body.position, other.position);
                let squared = dot(apart, apart);
                let pull = TIME_STEP / (squared * squared.sqrt());
                add_scaled(&mut body.velocity, apart, -other.mass * pull);
                add_scaled(&mut other.velocity, apart, body.mass * pull);
            }
            rest = others;
        }
        for body in bodies.iter_mut() {
            add_scaled(&mut body.position, body.velocity, TIME_STEP);
        }
    }
}

#[offload]
fn energy(bodies: &[Body]) -> f64 {
    let of_body = |(index, body): (usize, &Body)| {
        let potential = |other: &Body| {
            let apart = difference(body.position, other.position);
            body.mass * other.mass / dot(apart, apart).sqrt()
        };
        let kinetic = 0.5 * body.mass * dot(body.velocity, body.velocity);
        kinetic - bodies[index + 1..].iter().map(potential).sum::<f64>()
    };
    bodies.iter().enumerate().map(of_body).sum()
}

#[offload]
fn whereabouts() -> String {
    format!("process {} on {}", std::process::id(), std::env::consts::ARCH)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let steps = std::env::args().nth(1).map_or(Ok(1000), |steps| steps.trim().parse());
    let steps = steps.map_err(|_| "usage: nbody [STEPS], where STEPS is a whole number")?;
    let mut bodies = solar_system();
    println!("the sink is {}", whereabouts_call().run()?);
    println!("{:.9}", energy(&bodies));
    advance(&mut bodies, steps);
    println!("{:.9}", energy(&bodies));
    Ok(())
}

/// The Sun and the four giant planets, with no total momentum.
fn solar_system() -> Vec<Body> {
    let body = |position, velocity: [f64; 3], mass: f64| Body {
        position,
        velocity: velocity.map(|speed| speed * DAYS_PER_YEAR),
        mass: mass * SOLAR_MASS,
    };
    #[expect(clippy::excessive_precision, reason = "the published digits")]
    let mut bodies = vec![
        body([0.0; 3], [0.0; 3], 1.0),
        body(
            [4.84143144246472090, -1.16032004402742839, -1.03622044471123109e-1],
            [1.66007664274403694e-3, 7.69901118419740425e-3, -6.90460016972063023e-5],
            9.54791938424326609e-4,
        ),
        body(
            [8.34336671824457987, 4.12479856412430479, -4.03523417114321381e-1],
            [-2.76742510726862411e-3, 4.99852801234917238e-3, 2.30417297573763929e-5],
            2.85885980666130812e-4,
        ),
        body(
            [12.8943695621391310, -15.1111514016986312, -2.23307578892655734e-1],
            [2.96460137564761618e-3, 2.37847173959480950e-3, -2.96589568540237556e-5],
            4.36624404335156298e-5,
        ),
        body(
            [15.3796971148509165, -25.9193146099879641, 1.79258772950371181e-1],
            [2.68067772490389322e-3, 1.62824170038242295e-3, -9.51592254519715870e-5],
            5.15138902046611451e-5,
        ),
    ];
    let (sun, planets) = bodies.split_first_mut().expect("there are five bodies");
    for planet in planets {
        add_scaled(&mut sun.velocity, planet.velocity, -planet.mass / SOLAR_MASS);
    }
    bodies
}

fn difference(a: [f64; 3], b: [f64; 3]) -> [f64; 3] {
    std::array::from_fn(|axis| a[axis] - b[axis])
}

fn dot(a: [f64; 3], b: [f64; 3]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn add_scaled(to: &mut [f64; 3], vector: [f64; 3], factor: f64) {
    to.iter_mut().zip(vector).for_each(|(to, component)| *to += component * factor);
}
