//! Builder methods for optional fields.

/// Declares a method for each optional field, which sets it and returns `self`. With `name in group`,
/// the field is `self.group.name`.
macro_rules! setters {
    ($($(#[$doc:meta])+ $field:ident $(in $group:ident)?: $Type:ty,)+) => {$(
        $(#[$doc])+
        #[must_use]
        pub fn $field(mut self, $field: $Type) -> Self {
            self$(.$group)?.$field = Some($field.into());
            self
        }
    )+};
}
pub(crate) use setters;
