//! The keys of operations: how each type of value is read from a plan, and how the JSON schema
//! describes it. The [`operation!`] macro derives both for a whole struct.

use std::path::PathBuf;

use serde_json::{Value as Json, json};
use spmill_matrix::{Codec, Distribution, Dtype, Norm, Reduce, SelfLoops};
use toml::de::DeValue;

use super::{
    indices::Indices,
    keep::Keep,
    table::{ParseError, PlanTable, PlanValue, deserialize},
};
use crate::operand::Operand;

/// A type that a key's value can have.
pub(super) trait KeyValue: Sized {
    fn read<'a>(value: PlanValue<'a>, table: &PlanTable<'a>) -> Result<Self, ParseError>;

    fn schema() -> Json;

    fn as_path_mut(&mut self) -> Option<&mut PathBuf> {
        None
    }
}

/// The type of an operation's field: a [`KeyValue`], which is required, or an `Option` of one.
///
/// There is no third kind with a default value. An unset key is therefore never serialised, and
/// adding a key leaves the identity of existing jobs as it was.
pub(super) trait Key: Sized {
    type Value: KeyValue;
    const IS_REQUIRED: bool;

    fn take(table: &mut PlanTable<'_>, key: &'static str) -> Result<Self, ParseError>;

    fn value_mut(&mut self) -> Option<&mut Self::Value>;
}

impl<T: KeyValue> Key for T {
    type Value = T;
    const IS_REQUIRED: bool = true;

    fn take(table: &mut PlanTable<'_>, key: &'static str) -> Result<Self, ParseError> {
        T::read(table.take_required(key)?, table)
    }

    fn value_mut(&mut self) -> Option<&mut T> {
        Some(self)
    }
}

impl<T: KeyValue> Key for Option<T> {
    type Value = T;
    const IS_REQUIRED: bool = false;

    fn take(table: &mut PlanTable<'_>, key: &'static str) -> Result<Self, ParseError> {
        table.take(key).map(|value| T::read(value, table)).transpose()
    }

    fn value_mut(&mut self) -> Option<&mut T> {
        self.as_mut()
    }
}

/// One key of an operation, as the JSON schema needs it.
pub(super) struct KeySchema {
    pub name: &'static str,
    pub description: &'static str,
    pub is_required: bool,
    pub value: Json,
    /// Further keywords of JSON Schema, such as `minimum`.
    pub limits: Json,
}

/// What [`operation!`] derives from an operation's fields.
pub(super) trait Keys: Sized {
    fn read(table: &mut PlanTable<'_>) -> Result<Self, ParseError>;

    fn schema() -> Vec<KeySchema>;

    /// Returns the paths that its keys hold.
    fn paths_mut(&mut self) -> Vec<&mut PathBuf>;
}

/// Declares an operation's struct. Each field is a key of the plan, and its documentation is the
/// key's description in the schema. After a field's type, `{ "minimum": 1 }` adds keywords to its
/// schema, and `=> function` names a reader in place of the type's own.
macro_rules! operation {
    (
        $(#[$doc:meta])+
        $Op:ident {$(
            $(#[doc = $key_doc:literal])+
            $key:ident: $Type:ty $({ $($limits:tt)+ })? $(=> $read:path)?,
        )+}
    ) => {
        $(#[$doc])+
        #[derive(Clone, Debug, PartialEq, serde::Serialize)]
        #[non_exhaustive]
        pub struct $Op {
            $($(#[doc = $key_doc])+ pub $key: $Type,)+
        }

        const _: () = {
            use $crate::job::{
                keys::{Key, KeySchema, KeyValue, Keys},
                table::{ParseError, PlanTable},
            };

            impl Keys for $Op {
                fn read(table: &mut PlanTable<'_>) -> Result<Self, ParseError> {
                    $(table.accept(operation!(@name $key));)+
                    Ok(Self { $($key: operation!(@reader $($read)?)(table, operation!(@name $key))?,)+ })
                }

                fn schema() -> Vec<KeySchema> {
                    vec![$(KeySchema {
                        name: operation!(@name $key),
                        description: concat!($($key_doc),+),
                        is_required: <$Type as Key>::IS_REQUIRED,
                        value: <$Type as Key>::Value::schema(),
                        limits: serde_json::json!({ $($($limits)+)? }),
                    },)+]
                }

                fn paths_mut(&mut self) -> Vec<&mut std::path::PathBuf> {
                    let paths = [$(self.$key.value_mut().and_then(KeyValue::as_path_mut),)+];
                    paths.into_iter().flatten().collect()
                }
            }
        };
    };
    // A key that is a word of Rust, such as `where`, is a raw identifier.
    (@name $key:ident) => { stringify!($key).trim_start_matches("r#") };
    (@reader) => { Key::take };
    (@reader $read:path) => { $read };
}
pub(super) use operation;

/// Implements [`KeyValue`] for types that serde reads, each with its schema. A type that has no
/// schema beside it is an enum from `named!`.
macro_rules! key_values {
    ($($Type:ty $(=> $schema:tt)?),+ $(,)?) => {$(
        impl $crate::job::keys::KeyValue for $Type {
            fn read<'a>(
                value: $crate::job::table::PlanValue<'a>,
                _: &$crate::job::table::PlanTable<'a>,
            ) -> Result<Self, $crate::job::table::ParseError> {
                $crate::job::table::deserialize(value)
            }

            fn schema() -> serde_json::Value {
                key_values!(@schema $($schema)?)
            }
        }
    )+};
    (@schema) => { serde_json::json!({ "enum": Self::NAMES }) };
    (@schema $schema:tt) => { serde_json::json!($schema) };
}
pub(super) use key_values;

key_values! {
    bool => { "type": "boolean" },
    u32 => { "type": "integer", "minimum": 0 },
    u64 => { "type": "integer", "minimum": 0 },
    f64 => { "type": "number" },
    String => { "type": "string" },
    [f64; 2] => { "type": "array", "items": { "type": "number" }, "minItems": 2, "maxItems": 2 },
    Vec<u64> => { "type": "array", "items": { "type": "integer", "minimum": 0 } },
    Indices => { "allOf": [{ "$ref": "#/definitions/indices" }] },
    Keep => { "type": ["string", "integer", "array"] },
    Codec,
    Distribution,
    Dtype,
    Norm,
    Reduce,
    SelfLoops,
}

/// A path is relative to the plan's file.
impl KeyValue for PathBuf {
    fn read<'a>(value: PlanValue<'a>, table: &PlanTable<'a>) -> Result<Self, ParseError> {
        Ok(table.folder.join(deserialize::<Self>(value)?))
    }

    fn schema() -> Json {
        String::schema()
    }

    fn as_path_mut(&mut self) -> Option<&mut PathBuf> {
        Some(self)
    }
}

/// An operand is a name, or the table of a view.
impl KeyValue for Operand {
    fn read<'a>(value: PlanValue<'a>, table: &PlanTable<'a>) -> Result<Self, ParseError> {
        if value.get_ref().is_table() { table.child(value)?.read(view) } else { deserialize(value) }
    }

    fn schema() -> Json {
        json!({ "allOf": [{ "$ref": "#/definitions/operand" }] })
    }
}

fn view(table: &mut PlanTable<'_>) -> Result<Operand, ParseError> {
    let transpose = table.get("transpose")?.unwrap_or(false);
    let (norm, self_loops) = (table.get("norm")?, table.get("self_loops")?);
    let mut view = table.need::<Operand>("from")?.transpose(transpose);
    (view.norm, view.self_loops) = (norm, self_loops);
    Ok(view)
}

impl KeyValue for Vec<Operand> {
    fn read<'a>(value: PlanValue<'a>, table: &PlanTable<'a>) -> Result<Self, ParseError> {
        let span = value.span();
        let DeValue::Array(members) = value.into_inner() else {
            return Err((span, "expected a list, such as [\"a\", \"b\"]".into()));
        };
        members.into_iter().map(|member| Operand::read(member, table)).collect()
    }

    fn schema() -> Json {
        json!({ "type": "array", "items": Operand::schema() })
    }
}
