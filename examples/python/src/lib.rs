//! A Python module that is its own sandbox. A crash in its parser raises an exception.

use offload::offload;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

pyo3::create_exception!(records, ParserFailed, PyRuntimeError);

/// Adds up a record: a count of four bytes, and then so many bytes. Like many a C parser, it believes the count.
#[offload(sandbox)]
fn add_up(record: &[u8]) -> offload::Result<u64> {
    let Some((&count, values)) = record.split_first_chunk() else { return Ok(0) };
    // SAFETY: none, if the count is wrong. That is the bug which this example survives.
    let value = |index| u64::from(unsafe { values.as_ptr().wrapping_add(index).read_volatile() });
    Ok((0..u32::from_le_bytes(count) as usize).map(value).sum())
}

#[pyfunction]
fn total(python: Python<'_>, record: &[u8]) -> PyResult<u64> {
    python.detach(|| add_up(record)).map_err(|error| ParserFailed::new_err(error.to_string()))
}

#[pymodule]
fn records(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("ParserFailed", module.py().get_type::<ParserFailed>())?;
    module.add_function(wrap_pyfunction!(total, module)?)
}
