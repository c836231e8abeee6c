//! The ways to write these parameters and results.

use std::io::{self, Read, Write};
use std::rc::Rc;

use offload::{is_sink, offload};
use offload_tests::tests;
use pollster::block_on;
use serde::de::DeserializeOwned;

use super::*;

#[derive(Serialize, Deserialize)]
struct Words<'a>(&'a str);

#[offload]
impl<'a> Words<'a> {
    fn longer(&self, than: usize) -> io::Result<impl Iterator<Item = String> + Send + use<'_, 'a>> {
        let than = u8::try_from(than).map_err(io::Error::other)?;
        Ok(self.0.split(' ').filter(move |word| word.len() > than.into()).map(str::to_owned))
    }

    fn each<F: for<'w> FnMut(&'w str)>(&self, visit: F) {
        self.0.split(' ').for_each(visit);
    }

    async fn lengths(
        &self,
        mut stop: impl FnMut() -> bool,
    ) -> io::Result<impl Iterator<Item = usize>> {
        let skipped = "1".parse().map_err(io::Error::other)?;
        Ok(self.0.split(' ').skip(skipped).map(str::len).take_while(move |_| !stop()))
    }
}

trait Countdown {
    fn countdown(&self, done: &dyn Fn(bool)) -> impl Iterator<Item = u8>;
}

#[offload]
impl Countdown for u8 {
    fn countdown(&self, done: &dyn Fn(bool)) -> impl Iterator<Item = u8> {
        done(is_sink());
        if *self == 0 {
            return (0..0).rev();
        }
        (0..*self).rev()
    }
}

tests! {
    fn they_work_behind_pointers_and_as_dyn() {
        #[offload]
        fn all(
            shared: &impl Fn(u8) -> u8,
            unique: &mut dyn FnMut(u8) -> u8,
            boxed: Box<dyn FnOnce(u8) -> u8>,
            items: &mut (dyn Iterator<Item = u8> + Send),
            mut from: Box<dyn Read + Send>,
            #[cfg(false)] _absent: impl Fn(),
            to: &mut (impl std::io::Write + ?Sized),
        ) -> io::Result<u64> {
            to.write_all(&[boxed(unique(shared(items.next().unwrap())))])?;
            io::copy(&mut from, to)
        }
        let (mut written, tail) = (Vec::new(), || Box::new(&[9_u8][..]));
        let to: &mut dyn Write = &mut written;
        all(&|n| n + 1, &mut |n| n * 2, Box::new(|n| n + 3), &mut (1..), tail(), to).unwrap();
        assert_eq!(written, [7, 9]);
        assert_eq!(all_call(|n| n, |n| n, Box::new(|n| n), 1.., tail(), io::sink()).run().unwrap().unwrap(), 1);
    }

    fn they_work_as_type_parameters_beside_others() {
        #[offload]
        fn convert<T, U, I, F, const N: usize>(items: I, convert: F) -> impl Iterator<Item = U> + use<T, U, I, F, N>
        where
            T: Serialize + DeserializeOwned,
            U: Serialize + DeserializeOwned,
            I: IntoIterator<Item = T>,
            F: Fn(T) -> U,
        {
            let items: I = items;
            items.into_iter().take(N).map(convert)
        }
        assert!(convert::<_, _, _, _, 2>(['a', 'b', 'c'], String::from).eq(["a", "b"]));
        assert!(convert::<_, _, _, _, 9>([1_u8, 2], |n| n + 1).eq([2, 3]));
        assert!(convert::<_, _, _, _, 9>([1_u8, 2], |n| n + 2).eq([3, 4]));
        assert_eq!(convert_call::<_, _, _, _, 1>([true], |it: bool| !it).run().unwrap().count(), 1);
    }

    fn methods_and_recursion_work() {
        #[offload]
        fn descend(depth: usize, visit: &mut impl FnMut(usize)) {
            visit(depth);
            depth.checked_sub(1).into_iter().for_each(|depth| descend(depth, visit));
        }
        let (words, mut seen) = (Words("a bb ccc"), Vec::new());
        assert!(words.longer(1).unwrap().eq(["bb", "ccc"]) && words.longer(999).is_err());
        words.each(|word| seen.push(word.len()));
        words.each(|word| seen.push(word.len() * 2));
        descend(1, &mut |depth| seen.push(depth));
        assert_eq!(seen, [1, 2, 3, 2, 4, 6, 1, 0]);
        assert!(3.countdown(&|in_sink| assert!(in_sink)).eq([2, 1, 0]));
        assert_eq!(0.countdown(&|_| ()).count(), 0);
    }

    fn a_result_that_cannot_hold_a_callback_outlives_it() {
        #[offload]
        fn eager(keep: &dyn Fn(u8) -> bool, change: impl Fn(u8) -> u8) -> impl Iterator<Item = u8> + Send + Sync + 'static {
            Vec::from_iter((0..6).filter(|&n| keep(n)).map(change)).into_iter()
        }
        let step = Rc::new(2);
        let items = eager(&|n| n % *step == 0, |n| n + *step);
        drop(step);
        assert_eq!(thread::spawn(|| Vec::from_iter(items)).join().unwrap(), [2, 4, 6]);
    }

    fn an_async_fn_answers_where_it_is_polled() {
        #[offload]
        async fn total(mut from: impl Read, numbers: impl Iterator<Item = u64>, note: impl Fn(u64)) -> u64 {
            io::copy(&mut from, &mut io::sink()).unwrap() + numbers.inspect(|&n| note(n)).sum::<u64>()
        }
        let (caller, noted) = (thread::current().id(), std::cell::Cell::new(0));
        let note = |n| noted.set(noted.get() + n * u64::from(thread::current().id() == caller));
        assert_eq!((block_on(total(&[0; 5][..], 0..100, note)), noted.get()), (4955, 4950));
        assert!(block_on(Words("a bb ccc").lengths(|| false)).unwrap().eq([2, 3]));
        let runtime = tokio::runtime::Builder::new_multi_thread().build().unwrap();
        assert_eq!(runtime.block_on(runtime.spawn(total(io::empty(), 0..4, |_| ()))).unwrap(), 6);
    }

    fn dropping_its_future_frees_the_sink() {
        #[offload]
        async fn insist(_table: &Table, ask: impl Fn()) {
            loop {
                ask();
            }
        }
        let table = Table::new(2);
        let mut future = Box::pin(insist(&table, || ()));
        assert!(future.as_mut().poll(&mut std::task::Context::from_waker(std::task::Waker::noop())).is_pending());
        drop(future);
        assert_eq!(table.get(1), 1);
    }
}
