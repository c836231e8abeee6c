use async_trait::async_trait;
use offload::offload;

#[async_trait]
trait Store {
    async fn get(&self, key: &str) -> usize;
    async fn len(&self) -> usize;
}

#[derive(serde::Serialize, serde::Deserialize)]
struct Whole;

#[async_trait]
#[offload]
impl Store for Whole {
    async fn get(&self, key: &str) -> usize {
        key.len()
    }

    async fn len(&self) -> usize {
        0
    }
}

#[derive(serde::Serialize, serde::Deserialize)]
struct Part;

#[async_trait]
impl Store for Part {
    #[offload]
    async fn get(&self, key: &str) -> usize {
        key.len()
    }

    async fn len(&self) -> usize {
        0
    }
}

#[offload]
fn boxed() -> std::pin::Pin<Box<dyn Future<Output = u32>>> {
    Box::pin(async { 1 })
}

fn main() {
    let _ = (Whole.get("key"), Part.get("key"));
}
