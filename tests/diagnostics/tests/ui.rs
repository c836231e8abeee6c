//! The compile errors for what cannot be offloaded. `TRYBUILD=overwrite` records them anew.

#[test]
fn refusals_point_at_the_culprit() {
    trybuild::TestCases::new().compile_fail("tests/ui/*.rs");
}
