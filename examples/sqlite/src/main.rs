//! An object that keeps an open SQLite connection in its sink. Its callers see only ordinary methods.

use std::iter;
use std::path::Path;

use anyhow::Result;
use offload::{Resident, offload};
use rusqlite::Connection;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Db(Resident<Connection>);

#[offload]
impl Db {
    fn open(path: &Path) -> Result<Self> {
        let connection = Connection::open(path)?;
        connection
            .execute("CREATE TABLE readings (sensor TEXT, value REAL CHECK (value >= 0))", ())?;
        Ok(Self(Resident::new(connection)))
    }

    /// Stores all of `values`, or none.
    fn insert(&mut self, sensor: &str, values: impl IntoIterator<Item = f64>) -> Result<()> {
        let transaction = self.0.get_mut().transaction()?;
        for value in values {
            transaction
                .prepare_cached("INSERT INTO readings VALUES (?, ?)")?
                .execute((sensor, value))?;
        }
        Ok(transaction.commit()?)
    }

    /// The readings of one sensor, in order. The caller may stop at any time.
    ///
    /// rusqlite's rows borrow their statement, so they cannot be returned. This fetches them page by page.
    fn readings(&self, sensor: &str) -> impl Iterator<Item = Result<f64>> {
        let mut last_row = Some(0);
        let mut next_page = move || -> Result<Vec<(i64, f64)>> {
            let Some(after) = last_row.take() else { return Ok(Vec::new()) };
            let mut query = self.0.get().prepare_cached(
                "SELECT rowid, value FROM readings WHERE sensor = ? AND rowid > ? ORDER BY 1 LIMIT 1000",
            )?;
            let rows = query.query_map((sensor, after), |row| row.try_into())?;
            let page: Vec<(i64, f64)> = rows.collect::<Result<_, _>>()?;
            last_row = page.last().map(|&(row, _)| row);
            Ok(page)
        };
        let mut page = Vec::new().into_iter();
        iter::from_fn(move || {
            if page.len() == 0 {
                page = match next_page() {
                    Ok(rows) => rows.into_iter(),
                    Err(error) => return Some(Err(error)),
                };
            }
            page.next().map(|(_, value)| Ok(value))
        })
    }

    /// Each sensor with the number and the mean of its readings.
    fn summary(&self) -> Result<Vec<(String, i64, f64)>> {
        let mut query =
            self.0.get().prepare("SELECT sensor, count(*), avg(value) FROM readings GROUP BY 1")?;
        Ok(query.query_map((), |row| row.try_into())?.collect::<Result<_, _>>()?)
    }
}

fn main() -> Result<()> {
    let mut db = Db::open(Path::new(":memory:"))?;
    db.insert("flow", (0..1_000_000).map(f64::from))?;
    db.insert("level", [2.0, 3.0])?;
    if let Err(error) = db.insert("level", [4.0, -1.0]) {
        println!("refused: {error}");
    }
    for (sensor, count, mean) in db.summary()? {
        println!("{sensor}: {count} readings, mean {mean}");
    }
    println!("all of flow adds up to {}", db.readings("flow").sum::<Result<f64>>()?);
    for value in db.readings("flow") {
        let value = value?;
        if value * value > 1e6 {
            println!("stopped at {value}");
            break;
        }
    }
    Ok(())
}
