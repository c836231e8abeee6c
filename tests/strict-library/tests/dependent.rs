//! Offloaded functions and hooks that live in a dependency.

use strict_library::{Bag, saxpy, starts};

#[test]
fn hooks_run_in_order_though_nothing_refers_to_them() {
    assert_eq!(starts(), 2);
}

#[test]
fn a_library_function_runs() {
    let mut y = [1.0, 1.0];
    saxpy(2.0, &[1.0, 2.0], &mut y);
    assert_eq!(y, [3.0, 5.0]);
}

#[test]
fn a_library_generic_runs_in_the_sink_for_a_type_of_ours() {
    #[derive(Debug, PartialEq, serde::Serialize, serde::Deserialize)]
    struct Ours(u8);

    let mut bag = Bag(vec![]);
    assert!(bag.add(Ours(1)));
    assert_eq!(bag.0, [Ours(1)]);
    assert_eq!(bag.count_call().run().unwrap(), 1);
}
