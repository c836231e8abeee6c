//! Every run function in this executable, numbered.
//!
//! A function that a `static` can name registers through `inventory`. A generic function or a
//! method registers each instance in a linker section instead. Two processes that run the same
//! executable number them alike; others match them by [`keys`].

use std::any::{TypeId, type_name};
use std::arch::{asm, global_asm};
use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::function::{RunFunction, Serve};

/// The side on which a function's body runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// `#[offload]`.
    Sink,
    /// `#[offload(source)]`.
    Source,
}

/// Where a function was written. It tells functions apart between two builds of one crate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Origin {
    /// The function's path, such as `app::kernels::saxpy`.
    pub path: &'static str,
    /// The version of its crate, or nothing.
    pub version: &'static str,
    /// The line of its definition.
    pub line: u32,
    /// The column of its definition.
    pub column: u32,
    /// A hash of its signature as written.
    pub signature: u64,
}

impl Origin {
    /// The version of the runtime's own functions.
    pub const BUILTIN: &str = "builtin";
}

/// One registered run function.
#[derive(Clone, Copy, Debug)]
pub struct Function {
    /// Where it was written.
    pub origin: Origin,
    /// Where its body runs.
    pub side: Side,
    /// Tells apart functions whose origins are equal. Its top 24 bits count the crate's expansions.
    serial: u64,
    /// What every engine calls.
    pub run: RunFunction,
}

inventory::collect!(Function);

impl Function {
    /// Describes a function, for `inventory::submit!`.
    pub const fn new<F: Serve>(origin: Origin, serial: u64, side: Side, _serve: F) -> Self {
        // SAFETY: `F` is `Copy`, and here is a value of it.
        Self { origin, side, serial, run: unsafe { RunFunction::of::<F>() } }
    }

    /// Whether it is one of the runtime's own.
    pub fn is_builtin(&self) -> bool {
        self.origin.version == Origin::BUILTIN
    }

    /// The name to show to users.
    pub fn name(&self) -> &'static str {
        self.origin.path.trim_end_matches("::{{closure}}")
    }
}

/// The names by which another executable knows the functions, by id.
///
/// Everything that one macro call expands to has its line and column. Functions of one name among that
/// are numbered in the order of their expansion, which is the same for every target.
pub fn keys() -> Vec<String> {
    let place = |function: &Function| {
        let Origin { path, version, line, column, .. } = function.origin;
        format!("{path}@{version}:{line}:{column}")
    };
    let expansion = |function: &Function| function.serial >> 40;
    let mut namesakes = HashMap::<String, Vec<u64>>::new();
    functions().iter().for_each(|f| namesakes.entry(place(f)).or_default().push(expansion(f)));
    namesakes.values_mut().for_each(|expansions| expansions.sort_unstable());
    let key = |function: &Function| {
        let place = place(function);
        let all = &namesakes[&place];
        let earlier = all.partition_point(|&other| other < expansion(function));
        format!("{place}#{earlier}/{}", all.len())
    };
    functions().iter().map(key).collect()
}

/// A function's position in [`functions`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FunctionId(u32);

impl FunctionId {
    /// The id of the function at `index`. Users' code cannot name this type, so it cannot forge one.
    #[inline]
    pub const fn at(index: u32) -> Self {
        Self(index)
    }

    /// The inverse of [`at`](Self::at).
    #[inline]
    pub fn index(self) -> u32 {
        self.0
    }

    /// The function's name, for messages.
    pub fn name(self) -> &'static str {
        functions().get(self.0 as usize).map_or("an unknown function", Function::name)
    }
}

/// Finds a function that was submitted to `inventory`, and remembers it.
#[derive(Debug)]
pub struct Lookup {
    path: &'static str,
    line: u32,
    serial: u64,
    found: AtomicU32,
}

impl Lookup {
    const UNKNOWN: u32 = u32::MAX;

    /// For the function that was made with this origin and serial.
    pub const fn new(origin: Origin, serial: u64) -> Self {
        Self::at(origin.path, origin.line, serial)
    }

    /// Likewise, with as much of the origin as a serial leaves open.
    pub const fn at(path: &'static str, line: u32, serial: u64) -> Self {
        Self { path, line, serial, found: AtomicU32::new(Self::UNKNOWN) }
    }

    /// The function's id. There is none in a call from a constructor that runs before its own.
    #[inline]
    pub fn id(&self) -> Option<FunctionId> {
        match self.found.load(Relaxed) {
            Self::UNKNOWN => self.search(),
            index => Some(FunctionId(index)),
        }
    }

    #[cold]
    fn search(&self) -> Option<FunctionId> {
        let wanted = |f: &Function| {
            (f.serial, f.origin.line, f.origin.path) == (self.serial, self.line, self.path)
        };
        let index = functions()[..table().submitted].iter().position(wanted)? as u32;
        self.found.store(index, Relaxed);
        Some(FunctionId(index))
    }
}

/// What an entry of the linker section points at.
type Describe = extern "C" fn(&mut Option<Instance>);

/// An instance of a generic function or a method.
struct Instance {
    closure: TypeId,
    /// For a function with stand-ins: its other generic arguments. The callers' own types never reach the
    /// sink, so instances that differ only in those are one. Two closures may well have one name.
    generics: Option<TypeId>,
    function: Function,
}

extern "C" fn describe<
    F: Serve,
    G: ?Sized,
    const LINE: u32,
    const COLUMN: u32,
    const SIGNATURE: u64,
    const IN_SOURCE: bool,
>(
    description: &mut Option<Instance>,
) {
    let (path, signature) = (type_name::<F>(), SIGNATURE);
    let origin = Origin { path, version: "", line: LINE, column: COLUMN, signature };
    let side = if IN_SOURCE { Side::Source } else { Side::Sink };
    // SAFETY: an `F` is made only for a call that names this instance. Only `instance` gives that name,
    // in exchange for a value of `F`, which is zero-sized and `Copy`. The call takes it to the other side.
    // (A faulty sink can name an instance for the source too, but the macro's closures capture nothing.)
    let run = unsafe { RunFunction::of::<F>() };
    let generics = Some(typeid::of::<G>()).filter(|&generics| generics != TypeId::of::<()>());
    let function = Function { origin, side, serial: 0, run };
    *description = Some(Instance { closure: typeid::of::<F>(), generics, function });
}

/// Registers this instance of a generic function or method at link time, and returns its id.
///
/// `G` is `()`, unless the function has stand-ins. It then holds the other generic arguments.
#[inline]
pub fn instance<
    F: Serve,
    G: ?Sized,
    const LINE: u32,
    const COLUMN: u32,
    const SIGNATURE: u64,
    const IN_SOURCE: bool,
>(
    _serve: F,
) -> Option<FunctionId> {
    // SAFETY: this emits data into another section, and no instruction.
    unsafe {
        asm!(
            ".pushsection offload_instances,\"awR\"",
            ".balign {word}",
            ".dc.a {describe}",
            ".popsection",
            word = const size_of::<usize>(),
            describe = sym describe::<F, G, LINE, COLUMN, SIGNATURE, IN_SOURCE>,
            options(nomem, nostack, preserves_flags),
        );
    }
    table().instances.get(&typeid::of::<F>()).copied()
}

// Weak, because an executable may have no instance. Hidden, so that a cdylib sees only its own.
global_asm!(
    ".weak __start_offload_instances",
    ".hidden __start_offload_instances",
    ".weak __stop_offload_instances",
    ".hidden __stop_offload_instances",
    // An empty section, so that the bounds are defined and position-independent code can reach them.
    ".pushsection offload_instances,\"awR\"",
    ".balign 8",
    ".dc.a 0",
    ".popsection",
);

fn described() -> impl Iterator<Item = Instance> {
    unsafe extern "C" {
        static __start_offload_instances: [Option<Describe>; 0];
        static __stop_offload_instances: [Option<Describe>; 0];
    }
    let start = (&raw const __start_offload_instances).expose_provenance();
    let stop = (&raw const __stop_offload_instances).addr();
    (start..stop).step_by(size_of::<usize>()).filter_map(|address| {
        // SAFETY: the section holds only `Describe` pointers and zeros.
        let describe = unsafe { *std::ptr::with_exposed_provenance::<Option<Describe>>(address) }?;
        let mut description = None;
        describe(&mut description);
        description
    })
}

/// A `TypeId` is already a hash.
#[derive(Default)]
struct Unhashed(u64);

impl Hasher for Unhashed {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.iter().fold(self.0, |hash, &byte| hash.rotate_left(8) ^ u64::from(byte));
    }

    #[inline]
    fn write_u64(&mut self, hash: u64) {
        self.0 ^= hash;
    }

    #[inline]
    fn finish(&self) -> u64 {
        self.0
    }
}

struct Table {
    functions: Vec<Function>,
    /// How many of those, from the first on, came through `inventory`.
    submitted: usize,
    instances: HashMap<TypeId, FunctionId, BuildHasherDefault<Unhashed>>,
}

#[inline]
fn table() -> &'static Table {
    static TABLE: OnceLock<Table> = OnceLock::new();
    TABLE.get_or_init(|| {
        let functions: Vec<_> = inventory::iter::<Function>().copied().collect();
        let mut table =
            Table { submitted: functions.len(), functions, instances: HashMap::default() };
        // Inlining repeats entries.
        let mut alike = HashMap::new();
        for Instance { closure, generics, function } in described() {
            let mut add = || {
                table.functions.push(function);
                FunctionId(table.functions.len() as u32 - 1)
            };
            table.instances.entry(closure).or_insert_with(|| match generics {
                Some(generics) => *alike.entry((function.origin, generics)).or_insert_with(add),
                None => add(),
            });
        }
        table
    })
}

/// Every run function, by id.
#[inline]
pub fn functions() -> &'static [Function] {
    &table().functions
}
