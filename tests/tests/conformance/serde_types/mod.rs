//! Serde values arrive equal, or the call fails.

/// Sends each value to a sink and back, twice, and checks that it is unchanged.
///
/// The first value of a type is rehearsed, and later ones rely on that. So the order matters, and
/// each use gets a receiving type of its own.
macro_rules! arrive_equal {
    ($type:ty: $($value:expr),+ $(,)?) => {{
        #[derive(serde::Serialize, serde::Deserialize)]
        struct Parcel($type);

        #[offload::offload]
        fn echo(parcel: Parcel) -> Parcel {
            parcel
        }

        for _ in 0..2 {
            $(
                let sent: $type = $value;
                assert_eq!(echo(Parcel($value)).0, sent);
            )+
        }
    }};
}

mod attributes;
mod depth;
mod libraries;
mod random;
mod unruly;
