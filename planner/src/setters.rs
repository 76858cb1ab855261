//! Builder methods for optional fields.

/// Declares a method for each optional field, which sets it and returns `self`.
macro_rules! setters {
    ($($(#[$doc:meta])+ $field:ident: $Type:ty,)+) => {$(
        $(#[$doc])+
        #[must_use]
        pub fn $field(mut self, $field: $Type) -> Self {
            self.$field = Some($field.into());
            self
        }
    )+};
}
pub(crate) use setters;
