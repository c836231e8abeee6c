//! Open MPI: two ranks that send and receive over shared memory. Its library is loaded when a trial runs.

#![expect(unsafe_code, reason = "MPI is a C library")]

use std::env;
use std::ffi::{c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::ptr::null_mut;

use anyhow::{Context, Result, ensure};
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};

use crate::helper;
use crate::measure::data;
use crate::trial::{Figures, Trial};
use crate::workload::Workload;

pub fn run(trial: &Trial) -> Result<Figures> {
    if trial.workload != Workload::Sweep {
        return trial.not_entered();
    }
    let Ok(rank) = env::var("OMPI_COMM_WORLD_RANK") else { return launch(trial) };
    let mpi = Mpi::join(if rank == "0" { 1 } else { 0 })?;
    let figures = if rank == "0" { call(&mpi, trial) } else { serve(&mpi, trial.payload) }?;
    mpi.leave().map(|()| figures)
}

/// Becomes `mpirun`, whose ranks are this trial again. It listens on every address whatever it is told, so it
/// gets a network of its own.
fn launch(trial: &Trial) -> Result<Figures> {
    let mut command = Command::new("unshare");
    command.args([
        "--net",
        "--map-root-user",
        "sh",
        "-c",
        r#"ip link set lo up && exec "$@""#,
        "sh",
    ]);
    command.args(["mpirun", "--allow-run-as-root", "--oversubscribe", "-np", "2"]);
    for setting in [
        ["pml", "ob1"],
        ["btl", "self,vader"],
        ["oob_tcp_if_include", "lo"],
        ["mpi_yield_when_idle", "0"],
    ] {
        command.arg("--mca").args(setting);
    }
    command.arg(env::current_exe()?).args(trial.arguments()).env_remove(helper::PARENT);
    // In an allocation, it would start its ranks on the nodes.
    for (name, _) in env::vars_os().filter(|(name, _)| name.as_bytes().starts_with(b"SLURM_")) {
        command.env_remove(name);
    }
    Err(command.exec()).context("cannot run `unshare`")
}

fn call(mpi: &Mpi, trial: &Trial) -> Result<Figures> {
    let figures = data::sweep(trial, |bytes| {
        mpi.send(bytes)?;
        mpi.receive(bytes).map(drop)
    })?;
    mpi.send(&[]).map(|()| figures)
}

/// Until an empty message comes. It prints no figure.
fn serve(mpi: &Mpi, payload: usize) -> Result<Figures> {
    let mut bytes = vec![0; payload];
    while mpi.receive(&mut bytes)? > 0 {
        data::increment(&mut bytes);
        mpi.send(&bytes)?;
    }
    Ok(Figures::new())
}

type Handle = *mut c_void;
type Send = unsafe extern "C" fn(*const u8, c_int, Handle, c_int, c_int, Handle) -> c_int;
type Receive =
    unsafe extern "C" fn(*mut u8, c_int, Handle, c_int, c_int, Handle, *mut Status) -> c_int;

/// Open MPI's `MPI_Status`.
#[derive(Default)]
#[repr(C)]
struct Status {
    other: [c_int; 4],
    bytes: usize,
}

/// One rank, and its way to the other.
struct Mpi {
    library: Library,
    send: Send,
    receive: Receive,
    byte: Handle,
    world: Handle,
    peer: c_int,
}

impl Mpi {
    fn join(peer: c_int) -> Result<Self> {
        // SAFETY: the types are those of `mpi.h` for this version of the library, which outlives its symbols.
        unsafe {
            // Its plugins look for its symbols.
            let library = Library::open(Some("libmpi.so.40"), RTLD_NOW | RTLD_GLOBAL)?;
            let init = library.get::<unsafe extern "C" fn(Handle, Handle) -> c_int>(b"MPI_Init")?;
            check(init(null_mut(), null_mut()))?;
            Ok(Self {
                send: *library.get(b"MPI_Send")?,
                receive: *library.get(b"MPI_Recv")?,
                byte: *library.get(b"ompi_mpi_byte")?,
                world: *library.get(b"ompi_mpi_comm_world")?,
                library,
                peer,
            })
        }
    }

    fn send(&self, bytes: &[u8]) -> Result<()> {
        let len = bytes.len().try_into()?;
        // SAFETY: it reads no more than the slice, and only until it returns.
        check(unsafe { (self.send)(bytes.as_ptr(), len, self.byte, self.peer, 0, self.world) })
    }

    /// Returns how many bytes came.
    fn receive(&self, bytes: &mut [u8]) -> Result<usize> {
        let (start, len, mut status) =
            (bytes.as_mut_ptr(), bytes.len().try_into()?, Status::default());
        // SAFETY: it writes no more than the slice and the status, and only until it returns.
        check(unsafe {
            (self.receive)(start, len, self.byte, self.peer, 0, self.world, &mut status)
        })?;
        Ok(status.bytes)
    }

    fn leave(self) -> Result<()> {
        // SAFETY: that is its type, and no call can follow.
        check(unsafe { self.library.get::<unsafe extern "C" fn() -> c_int>(b"MPI_Finalize")?() })?;
        // Its exit handlers have yet to run.
        self.library.into_raw();
        Ok(())
    }
}

fn check(code: c_int) -> Result<()> {
    ensure!(code == 0, "MPI failed with the code {code}");
    Ok(())
}
