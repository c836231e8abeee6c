//! An object that keeps an open SQLite connection in its sink. Its callers see only ordinary methods.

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
    fn insert(&mut self, sensor: &str, values: &[f64]) -> Result<()> {
        let transaction = self.0.get_mut().transaction()?;
        for value in values {
            transaction
                .prepare_cached("INSERT INTO readings VALUES (?, ?)")?
                .execute((sensor, value))?;
        }
        Ok(transaction.commit()?)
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
    db.insert("flow", &Vec::from_iter((0..1000).map(f64::from)))?;
    db.insert("level", &[2.0, 3.0])?;
    if let Err(error) = db.insert("level", &[4.0, -1.0]) {
        println!("refused: {error}");
    }
    for (sensor, count, mean) in db.summary()? {
        println!("{sensor}: {count} readings, mean {mean}");
    }
    Ok(())
}
