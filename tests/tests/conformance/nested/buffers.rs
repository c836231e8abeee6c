//! Buffers inside values: they have their parameter's access, and are never written under a map.

use std::mem;
use std::sync::{Arc, Mutex};

use offload::{Buffer, ErrorKind, UserEvent, offload};
use offload_tests::tests;
use serde::{Deserialize, Deserializer, Serialize};

use crate::support::{A_WHILE, add_call, fails, pipelines, process};

#[derive(Serialize, Deserialize, Debug)]
struct Field {
    steps: u32,
    now: Buffer<u32>,
    history: Vec<Buffer<u32>>,
}

#[offload]
impl Field {
    fn step(&mut self) {
        let next = &mut self.history[0];
        next.map_mut().iter_mut().zip(self.now.map()).for_each(|(next, now)| *next = now + 1);
        mem::swap(&mut self.now, next);
        self.steps += 1;
    }

    fn total(&self) -> u32 {
        self.now.map().iter().chain(self.history.iter().flat_map(Buffer::map)).sum()
    }
}

fn of(values: &[u32]) -> Buffer<u32> {
    Buffer::from_slice(values).unwrap()
}

fn field() -> Field {
    Field { steps: 0, now: of(&[1, 2]), history: vec![of(&[0, 0])] }
}

#[offload]
fn raise(mut buffer: Arc<Buffer<u32>>) {
    Arc::get_mut(&mut buffer).unwrap().map_mut()[0] += 1;
}

static KEPT: Mutex<Option<Buffer<u32>>> = Mutex::new(None);

tests! {
    fn they_are_read_written_and_moved_about_within_a_mutable_parameter() {
        let mut field = field();
        for step in 1..5 {
            field.step();
            assert_eq!((field.steps, field.now.map(), field.history[0].map()), (step, &[step + 1, step + 2][..], &[step, step + 1][..]));
            assert_eq!(field.total(), 4 * step + 4);
        }
        field.now.map_mut()[0] = 100;
        assert_eq!(field.total(), 115);
    }

    fn they_order_calls_as_parameters_do() {
        #[offload]
        fn first(buffer: &Buffer<u32>) -> u32 {
            buffer.map()[0]
        }
        let (process, go, buffer) = (process(), UserEvent::new(), Arc::new(of(&[1])));
        let [left, right] = pipelines(&process);
        raise_call(buffer.clone()).on(&left).after(&go.event()).enqueue();
        let reader = first_call(&buffer).on(&right).spawn();
        assert!(!reader.event().wait_timeout(A_WHILE).unwrap());
        go.signal();
        assert_eq!(reader.wait().unwrap(), 2);
    }

    fn they_cross_in_slices_options_flatten_and_enums_without_tags() {
        #[derive(Serialize, Deserialize)]
        #[serde(untagged)]
        enum Input {
            Number(u64),
            Pair(Buffer<u32>, String),
            Tried(Buffer<u32>, bool),
        }
        #[derive(Serialize, Deserialize)]
        struct Job {
            input: Input,
            #[serde(flatten)]
            field: Field,
        }
        #[offload]
        fn clear(job: &mut Job, others: &mut [Option<Buffer<u32>>]) {
            let Input::Tried(tried, true) = &mut job.input else { panic!("another variant") };
            others.reverse();
            others.iter_mut().flatten().chain([tried, &mut job.field.now]).for_each(|buffer| buffer.map_mut()[0] = 0);
        }
        let (mut job, mut others) = (Job { input: Input::Tried(of(&[5, 6]), true), field: field() }, [Some(of(&[7, 8])), None]);
        clear(&mut job, &mut others);
        let (Input::Tried(tried, _), [None, Some(other)]) = (&job.input, &others) else { panic!("they moved wrongly") };
        assert_eq!([tried, &job.field.now, other].map(Buffer::map), [[0, 6], [0, 2], [0, 8]]);
    }

    fn a_failed_call_keeps_plain_fields_and_poisons_what_it_was_to_write() {
        #[offload]
        fn spoil(field: &mut Field, _read: &(Buffer<u32>,)) {
            field.steps = 9;
            field.history.clear();
            panic!("spoiled");
        }
        let (mut field, read) = (field(), (of(&[4]),));
        fails(spoil_call(&mut field, &read).run(), ErrorKind::Panicked, &[]);
        assert_eq!((field.steps, read.0.map()), (0, &[4][..]));
        fails(field.history[0].try_map(..), ErrorKind::Cancelled, &["poisoned", "spoiled"]);
        fails(field.total_call().run(), ErrorKind::Cancelled, &["poisoned"]);
    }

    fn a_call_never_writes_under_a_live_map() {
        let buffer = Arc::new(of(&[1]));
        let first = buffer.map();
        raise(buffer.clone());
        let second = buffer.map();
        raise(buffer.clone());
        raise(buffer.clone());
        assert_eq!([first, second, buffer.map()], [[1], [2], [4]]);

        let prepared = raise_call(buffer.clone());
        let late = buffer.map();
        fails(prepared.run(), ErrorKind::Misuse, &["after the call was prepared"]);
        assert_eq!([late, buffer.map()], [[4], [4]]);
    }

    fn nor_under_one_that_a_serialize_holds() {
        #[derive(Deserialize)]
        #[serde(transparent)]
        struct Sly(Buffer<u32>);
        #[derive(Serialize, Deserialize)]
        #[serde(transparent)]
        struct Lend<'a>(#[serde(deserialize_with = "owned")] Borrowed<'a>);
        #[derive(Serialize)]
        #[serde(untagged)]
        enum Borrowed<'a> {
            Here(&'a Buffer<u32>),
            There(Buffer<u32>),
        }
        fn owned<'a, 'de, D: Deserializer<'de>>(deserializer: D) -> Result<Borrowed<'a>, D::Error> {
            Buffer::deserialize(deserializer).map(Borrowed::There)
        }
        #[offload]
        fn clear(lent: Lend<'_>) {
            let Borrowed::There(mut buffer) = lent.0 else { unreachable!() };
            buffer.map_mut().fill(0);
        }
        impl Serialize for Sly {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                let (seen, written) = (self.0.map(), self.0.serialize(serializer));
                clear(Lend(Borrowed::Here(&self.0)));
                assert_eq!(std::hint::black_box(seen), [1]);
                written
            }
        }
        #[offload]
        fn take(_sly: Sly) {}
        take(Sly(of(&[1])));
    }

    fn a_slice_follows_its_buffer_and_no_write_is_lost() {
        #[offload]
        fn clear(buffer: Arc<Mutex<Buffer<u32>>>) {
            buffer.lock().unwrap().map_mut().fill(0);
        }
        let buffer = Arc::new(of(&[1, 5]));
        let (slice, old) = (buffer.slice(..1), buffer.map());
        raise(buffer.clone());
        assert_eq!((slice.map(), old), (&[2][..], &[1, 5][..]));

        let buffer = Arc::new(Mutex::new(of(&[1])));
        let prepared = clear_call(buffer.clone());
        buffer.lock().unwrap().write(0, &[2]);
        fails(prepared.run(), ErrorKind::Misuse, &["after the call was prepared"]);
        assert_eq!(buffer.lock().unwrap().map(), [2]);
    }

    fn a_call_never_reads_under_a_live_mutable_map() {
        #[offload]
        fn first(buffer: &Mutex<Buffer<u32>>) -> u32 {
            buffer.lock().unwrap().map()[0]
        }
        let buffer = Mutex::new(of(&[1]));
        let prepared = first_call(&buffer);
        let mut locked = buffer.lock().unwrap();
        let values = locked.map_mut();
        values[0] = 2;
        assert_eq!(prepared.run().unwrap(), 1);
        drop(locked);
        assert_eq!(first(&buffer), 2);
    }

    fn a_second_handle_from_a_write_back_cannot_write_under_the_first() {
        #[offload]
        fn touch(_buffer: &mut Arc<Buffer<u32>>) {}
        let first = Arc::new(of(&[1]));
        let mut second = first.clone();
        touch(&mut second);
        let seen = first.map();
        Arc::get_mut(&mut second).unwrap().map_mut()[0] = 2;
        assert_eq!([seen, second.map()], [[1], [2]]);
    }

    fn one_buffer_may_be_read_twice_but_never_has_two_writers() {
        type Pair = (Arc<Buffer<u32>>, Arc<Buffer<u32>>);
        #[offload]
        fn read(pair: &Pair, third: &Buffer<u32>) -> u32 {
            pair.0.map()[0] + pair.1.map()[0] + third.map()[0]
        }
        #[offload]
        fn write(_pair: Pair) {}
        #[offload]
        fn write_and_read(_written: Arc<Buffer<u32>>, _read: &Buffer<u32>) {}
        let twice = || Some(Arc::new(of(&[2]))).map(|buffer| (buffer.clone(), buffer)).unwrap();
        let pair = twice();
        assert_eq!(read(&pair, &pair.0), 6);
        fails(write_call(twice()).run(), ErrorKind::Misuse, &["twice"]);
        fails(write_and_read_call(pair.0, &pair.1.slice(..1)).run(), ErrorKind::Misuse, &["twice"]);
    }

    fn one_that_was_lent_to_be_read_cannot_be_written() {
        #[offload]
        fn try_to_write(buffer: &Mutex<Buffer<u32>>) -> [bool; 3] {
            let mut buffer = buffer.lock().unwrap();
            let whole = buffer.try_map_mut(..).map(drop);
            let part = buffer.slice_mut(..1).try_map_mut(..).map(drop);
            [whole, part, buffer.write(0, &[9]).wait()].map(|tried| tried.unwrap_err().to_string().contains("lent to be read"))
        }
        let buffer = Mutex::new(of(&[1]));
        assert_eq!(try_to_write(&buffer), [true; 3]);
        assert_eq!(buffer.lock().unwrap().map(), [1]);
    }

    fn it_cannot_be_returned_or_move_to_another_parameter() {
        #[offload]
        fn echo(field: Field) -> Field {
            field
        }
        #[offload]
        fn trade(a: &mut Field, b: &mut Field) {
            mem::swap(&mut a.now, &mut b.now);
        }
        fails(echo_call(field()).run(), ErrorKind::Misuse, &["only lent"]);
        fails(trade_call(&mut field(), &mut field()).run(), ErrorKind::Misuse, &["only lent", "that brought it"]);
    }

    fn keeping_one_fails_the_call_and_keeping_a_map_ends_the_sink() {
        #[offload]
        fn keep(field: Field, maps: bool) {
            assert!(!maps || field.now.map() == [1, 2]);
            *KEPT.lock().unwrap() = Some(field.now);
        }
        #[offload]
        fn use_kept() -> offload::Result<u32> {
            Ok(KEPT.lock().unwrap().as_ref().unwrap().try_map(..)?[0])
        }
        let process = process();
        fails(keep_call(field(), false).on(&process).run(), ErrorKind::Misuse, &["kept a `Buffer`"]);
        fails(use_kept_call().on(&process).run().unwrap(), ErrorKind::Returned, &["has ended"]);
        fails(keep_call(field(), true).on(&process).run(), ErrorKind::ProcessDied, &[]);
    }

    fn a_deserialize_may_drop_its_handle_but_not_keep_it() {
        #[derive(Serialize)]
        #[serde(transparent)]
        struct Greedy<const KEEPS: bool>(Option<Buffer<u32>>);
        impl<'de, const KEEPS: bool> Deserialize<'de> for Greedy<KEEPS> {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let buffer = Option::<Buffer<u32>>::deserialize(deserializer)?;
                if KEEPS && buffer.is_some() {
                    *KEPT.lock().unwrap() = buffer;
                }
                Ok(Self(None))
            }
        }
        #[offload]
        fn take<const KEEPS: bool>(_value: &mut Greedy<KEEPS>) {}
        let (process, mut dropped) = (process(), Greedy::<false>(Some(of(&[1]))));
        take_call(&mut dropped).on(&process).run().unwrap();
        assert!(dropped.0.is_none());
        fails(take_call(&mut Greedy::<true>(Some(of(&[1])))).on(&process).run(), ErrorKind::Misuse, &["kept"]);
        // What the source's own trial of that `Deserialize` has kept.
        fails(KEPT.lock().unwrap().take().unwrap().try_map(..), ErrorKind::Misuse, &["stands in"]);
        assert_eq!(add_call(1, 2).on(&process).run().unwrap(), 3);
    }

    fn a_part_cannot_lie_in_a_value_nor_a_buffer_be_stored() {
        let mut whole = of(&[1, 2]);
        let part = mem::replace(&mut *whole.slice_mut(..1), of(&[]));
        fails(raise_call(Arc::new(part)).run(), ErrorKind::Misuse, &["parameter of its own"]);
        assert!(serde_json::to_string(&whole).unwrap_err().to_string().contains("offloaded call"));
        assert!(serde_json::from_str::<Buffer<u32>>("0").unwrap_err().to_string().contains("offloaded call"));
    }
}
