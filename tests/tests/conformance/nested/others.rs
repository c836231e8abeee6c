//! `Resident`s, `Shared`s, `UserEvent`s and errors inside values.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use offload::{ErrorKind, Place, Resident, Shared, UserEvent, offload};
use offload_tests::tests;
use serde::{Deserialize, Serialize};

use crate::support::{SOON, fails, pipelines, process};

static OPEN: AtomicU32 = AtomicU32::new(0);

/// Neither `Send` nor serde.
struct Connection(Rc<RefCell<Vec<u32>>>);

impl Drop for Connection {
    fn drop(&mut self) {
        OPEN.fetch_sub(1, Relaxed);
    }
}

#[derive(Serialize, Deserialize, Debug)]
struct Db {
    writes: u32,
    connection: Resident<Connection>,
}

#[offload]
impl Db {
    fn open(first: u32) -> Self {
        OPEN.fetch_add(1, Relaxed);
        Self { writes: 0, connection: Resident::new(Connection(Rc::new(vec![first].into()))) }
    }

    fn insert(&mut self, row: u32) {
        self.connection.get_mut().0.borrow_mut().push(row);
        self.writes += 1;
        assert_ne!(row, 0, "a bad row");
    }

    fn rows(&self) -> Vec<u32> {
        self.connection.get().0.borrow().clone()
    }

    /// Returns how many connections are left.
    fn close(self) -> u32 {
        drop(self);
        OPEN.load(Relaxed)
    }
}

#[offload]
fn open_connections() -> u32 {
    OPEN.load(Relaxed)
}

#[derive(Serialize, Deserialize)]
struct Model {
    weights: Shared<Vec<u32>>,
    bias: u32,
}

/// The sum, and where the weights lie.
#[offload]
fn evaluate(model: &Model) -> (u32, u64) {
    (model.weights.iter().sum::<u32>() + model.bias, model.weights.as_ptr().addr() as u64)
}

fn model() -> Model {
    Model { weights: Shared::new(vec![1, 2, 3]).unwrap(), bias: 10 }
}

tests! {
    fn an_object_keeps_its_state_in_its_sink() {
        let process = process();
        let mut db = process.install(|| Db::open(1));
        db.insert(2);
        fails(db.insert_call(0).run(), ErrorKind::Panicked, &["a bad row"]);
        db.insert(3);
        assert_eq!((db.writes, db.rows()), (2, vec![1, 2, 0, 3]));
        assert_eq!(db.close(), 0);
    }

    fn residents_move_between_parameters_and_results() {
        #[offload]
        fn shuffle(all: &mut Vec<Db>, other: &mut Option<Db>, moved: Db) -> Db {
            *other = all.pop();
            all.extend([moved, Db::open(4)]);
            all.remove(0)
        }
        process().install(|| {
            let (mut all, mut other) = (vec![Db::open(1), Db::open(2)], Some(Db::open(9)));
            let mut taken = shuffle(&mut all, &mut other, Db::open(3));
            for (db, first) in [&mut taken].into_iter().chain(&mut other).chain(&mut all).zip(1..) {
                db.insert(7);
                assert_eq!(db.rows(), [first, 7]);
            }
            assert_eq!(open_connections(), 4);
            drop((all, other, taken));
            assert_eq!(open_connections(), 0);
        });
    }

    fn residents_of_two_pipelines_or_one_written_twice_are_refused() {
        #[offload]
        fn count(all: &[Db]) -> usize {
            all.len()
        }
        #[offload]
        fn write(_one: Rc<Db>, _other: &Db) {}
        let process = process();
        let apart = pipelines::<2>(&process).map(|pipeline| pipeline.install(|| Db::open(1)));
        fails(count_call(&apart).run(), ErrorKind::Misuse, &["two pipelines"]);
        let db = Rc::new(Db::open(1));
        fails(write_call(db.clone(), &db).run(), ErrorKind::Misuse, &["twice"]);
        assert_eq!(db.rows(), [1]);
        assert!(serde_json::to_string(&*db).unwrap_err().to_string().contains("offloaded call"));
    }

    fn a_shared_value_stays_in_the_sink_wherever_it_lies() {
        #[derive(Serialize, Deserialize)]
        #[serde(tag = "kind")]
        enum Tagged {
            Linear {
                #[serde(flatten)]
                model: Model,
            },
        }
        #[offload]
        fn evaluate_tagged(Tagged::Linear { model }: Tagged, bare: Shared<Vec<u32>>) -> (u32, u64) {
            assert_eq!(bare.as_ptr(), model.weights.as_ptr());
            evaluate(&model)
        }
        process().install(|| {
            let model = model();
            let first = evaluate(&model);
            assert_eq!((first.0, evaluate(&model)), (16, first));
            let bare = model.weights.clone();
            assert_eq!(evaluate_tagged(Tagged::Linear { model }, bare), first);
        });
    }

    fn a_shared_value_comes_back_as_itself_or_as_a_new_one() {
        #[offload]
        fn retrain(models: &mut [Model; 2]) -> Shared<Vec<u32>> {
            models[0].bias += 1;
            std::mem::replace(&mut models[1].weights, Shared::new(vec![5]).unwrap())
        }
        let mut models = [model(), model()];
        let kept = models[0].weights.clone();
        let old = retrain(&mut models);
        assert_eq!((models[0].weights.as_ptr(), &old[..]), (kept.as_ptr(), &[1, 2, 3][..]));
        assert_eq!(models.map(|model| evaluate(&model).0), [17, 15]);
        assert_eq!(evaluate(&Model { weights: old, bias: 0 }).0, 6);
    }

    fn a_shared_value_is_its_value_outside_a_call_and_where_one_is_read() {
        #[derive(Deserialize)]
        struct Plain<T> {
            weights: T,
        }
        #[derive(Serialize, Deserialize)]
        #[serde(from = "Plain<Vec<u32>>")]
        struct Summed {
            weights: Shared<Vec<u32>>,
        }
        impl From<Plain<Vec<u32>>> for Summed {
            fn from(plain: Plain<Vec<u32>>) -> Self {
                Self { weights: Shared::new(vec![plain.weights.iter().sum()]).unwrap() }
            }
        }
        #[derive(Serialize, Deserialize)]
        #[serde(from = "Plain<serde_json::Value>")]
        struct Printed {
            weights: Shared<String>,
        }
        impl From<Plain<serde_json::Value>> for Printed {
            fn from(plain: Plain<serde_json::Value>) -> Self {
                Self { weights: Shared::new(plain.weights.to_string()).unwrap() }
            }
        }
        #[offload]
        fn read(summed: &Summed, printed: &Printed) -> (u32, String) {
            (summed.weights[0], printed.weights.to_string())
        }
        let (summed, printed) = (Summed { weights: model().weights }, Printed { weights: Shared::new("x".into()).unwrap() });
        assert_eq!([(); 2].map(|()| read(&summed, &printed)), [(); 2].map(|()| (6, "\"x\"".into())));

        let text = serde_json::to_string(&model()).unwrap();
        assert_eq!(text, r#"{"weights":[1,2,3],"bias":10}"#);
        assert_eq!(evaluate(&serde_json::from_str(&text).unwrap()).0, 16);
    }

    fn an_untagged_enum_tells_handles_apart_by_their_types() {
        #[derive(Serialize, Deserialize)]
        #[serde(untagged)]
        enum Either {
            Numbers(Shared<Vec<u32>>),
            Text(Shared<String>),
            Integers(offload::Buffer<u32>),
            Floats(offload::Buffer<f32>),
        }
        #[offload]
        fn show(all: &[Either]) -> Vec<String> {
            let show = |one: &Either| match one {
                Either::Text(text) => text.to_string(),
                Either::Floats(floats) => format!("{:?}", floats.map()),
                _ => "an earlier variant".into(),
            };
            all.iter().map(show).collect()
        }
        let (text, floats) = (Shared::new("hi".to_owned()).unwrap(), offload::Buffer::from_slice(&[1.5]).unwrap());
        assert_eq!(show(&[Either::Text(text), Either::Floats(floats)]), ["hi", "[1.5]"]);
    }

    fn a_shared_value_stays_beside_a_large_array_that_checks_its_length() {
        #[derive(Serialize, Deserialize)]
        struct Job {
            inputs: ndarray::Array1<f32>,
            model: Model,
        }
        #[offload]
        fn evaluate_all(jobs: &[Job]) -> Vec<(u32, u64)> {
            jobs.iter().map(|job| evaluate(&job.model)).collect()
        }
        let (model, inputs) = (model(), ndarray::Array1::zeros(100_000));
        let job = || Job { inputs: inputs.clone(), model: Model { weights: model.weights.clone(), bias: 10 } };
        process().install(|| assert_eq!(evaluate_all(&[(); 5].map(|()| job())), [evaluate(&model); 5]));
    }

    fn a_shared_value_may_hold_another_and_go_in_a_reverse_call() {
        #[offload(source)]
        fn bias_of(model: &Model) -> u32 {
            model.bias + model.weights[2]
        }
        #[offload]
        fn ask(models: &Shared<BTreeMap<u8, Model>>) -> u32 {
            bias_of(&models[&0])
        }
        assert_eq!(ask(&Shared::new([(0, model())].into()).unwrap()), 13);
    }

    fn a_user_event_comes_back_in_a_mutable_parameter() {
        #[offload]
        fn signal_last(events: &mut Vec<UserEvent>) {
            events.pop().unwrap().signal();
        }
        let mut events = vec![UserEvent::new(), UserEvent::new()];
        let fired = [events[0].event(), events[1].event()];
        signal_last(&mut events);
        assert!(fired[1].wait_timeout(SOON).unwrap() && !fired[0].wait_timeout(Default::default()).unwrap());
        events[0].signal();
        fired[0].wait().unwrap();
    }

    fn an_error_enum_with_offloads_error_keeps_its_variants() {
        #[derive(thiserror::Error, Serialize, Deserialize, Debug)]
        #[serde(tag = "type")]
        enum Failure {
            #[error("line {line} is bad")]
            Bad { line: u32 },
            #[error(transparent)]
            Offload(#[from] offload::Error),
        }
        #[offload]
        fn parse(line: u32) -> Result<(), Failure> {
            match line {
                0 => std::process::exit(3),
                1 => Ok(offload::Buffer::<u8>::zeroed(1).map(drop)?),
                _ => Err(Failure::Bad { line }),
            }
        }
        let parse = |line| process().install(|| parse(line)).unwrap_err();
        assert!(matches!(parse(7), Failure::Bad { line: 7 }));
        assert!(matches!(parse(1), Failure::Offload(error) if error.kind() == ErrorKind::Misuse));
        let Failure::Offload(died) = parse(0) else { panic!("it is another variant") };
        let stored: offload::Error = serde_json::from_str(&serde_json::to_string(&died).unwrap()).unwrap();
        assert_eq!((stored.kind(), stored.to_string(), stored.exit_status()), (ErrorKind::ProcessDied, died.to_string(), died.exit_status()));
    }
}
