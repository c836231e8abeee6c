//! The examples in the manual, as doctests.

macro_rules! pages {
    ($($name:ident: $path:literal,)*) => {$(
        #[doc = include_str!(concat!("../../", $path))]
        mod $name {}
    )*};
}

pages! {
    readme: "README.md",
    c_library: "docs/c-library.md",
    coi: "docs/coi.md",
    data: "docs/data.md",
    debugging: "docs/debugging.md",
    engines: "docs/engines.md",
    failure: "docs/failure.md",
    graphs: "docs/graphs.md",
    guide: "docs/guide.md",
    machines: "docs/machines.md",
    pools: "docs/pools.md",
    remote: "docs/remote.md",
    sandbox: "docs/sandbox.md",
    serde: "docs/serde.md",
    signatures: "docs/signatures.md",
    slurm: "docs/slurm.md",
    streams: "docs/streams.md",
}
