//! Keeps each vector type to a line for each operation.

/// Declares methods that are one expression of intrinsics each.
///
/// A method that takes an address must be marked `@unsafe`, and keep to what its trait promises.
macro_rules! methods {
    ($($(@$safety:tt)? $name:ident($($parameters:tt)*) $(-> $result:ty)? = $body:expr;)+) => {$(
        #[inline(always)]
        #[allow(unused_unsafe)]
        $($safety)? fn $name($($parameters)*) $(-> $result)? {
            // SAFETY: a vector type is named only by `Isa::dispatch`, on a processor that has its
            // instructions. Only `@unsafe` methods touch memory, and their callers answer for it.
            unsafe { $body }
        }
    )+};
}
pub(super) use methods;
