// Stand-ins for ndarray's types, which offload does not know without its feature.
pub struct ArrayView2<'a, T>(&'a T);
pub struct ArrayViewMut2<'a, T>(&'a mut T);

impl<T> std::ops::Deref for ArrayViewMut2<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0
    }
}

impl<T> std::ops::DerefMut for ArrayViewMut2<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        self.0
    }
}

#[offload::offload]
fn read(view: ArrayView2<f32>) -> f32 {
    *view.0
}

#[offload::offload]
fn write(view: ArrayViewMut2<'_, f32>) {
    *view.0 = 1.0;
}

fn main() {}
