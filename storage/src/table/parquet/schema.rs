//! A file's schema: a tree of fields, whose leaves are the table's columns.

use std::io::Result;

use parquet::basic::Type;
use spmill_matrix::Dtype;

use super::{
    meaning::LogicalKind,
    thrift::{BINARY, BYTE, FALSE, I32, MAX_DEPTH, STRUCT, TRUE, Thrift, malformed},
};
use crate::table::heading::{Content, Heading, TimeUnit};

/// The members of the struct in which Spark ML saves a vector.
const SPARK_VECTOR: [&str; 4] = ["type", "size", "indices", "values"];

/// How one column is stored.
#[derive(Clone, Copy)]
pub(super) struct LeafColumn {
    pub physical: Type,
    /// The bytes in a value of fixed length.
    pub length: i32,
    pub meaning: LogicalKind,
    /// The highest definition and repetition levels.
    pub max_definition: i16,
    pub max_repetition: i16,
}

/// Reads the list of a schema's elements, and shows `visit` each column in turn.
pub(super) fn read(
    thrift: &mut Thrift,
    mut visit: impl FnMut(LeafColumn, Heading) -> Result<()>,
) -> Result<()> {
    let (elements, _) = thrift.list()?;
    let mut tree = Tree { thrift, left: elements, columns: Vec::new() };
    for _ in 0..tree.element()?.children {
        tree.descend(&Ancestors::default())?;
        let alone = tree.columns.len() == 1;
        for FieldColumn { leaf, mut heading, path, .. } in tree.columns.drain(..) {
            // A list is named by its root, and a member of a struct by its path.
            let name = if alone { path[0].clone() } else { path.join(".") };
            heading.name = Some(name.into());
            visit(leaf, heading)?;
        }
    }
    if tree.left == 0 { Ok(()) } else { Err(malformed("its schema is not a tree")) }
}

/// What an element inherits from the groups above it.
#[derive(Clone, Default)]
struct Ancestors {
    path: Vec<String>,
    definition: i16,
    repetition: i16,
    parent_repeats: bool,
}

/// A column of the top-level field that is being read.
struct FieldColumn {
    leaf: LeafColumn,
    heading: Heading,
    path: Vec<String>,
}

struct Tree<'t> {
    thrift: &'t mut Thrift,
    /// The elements that are not read yet.
    left: u64,
    columns: Vec<FieldColumn>,
}

impl Tree<'_> {
    fn element(&mut self) -> Result<SchemaElement> {
        self.left = self.left.checked_sub(1).ok_or_else(|| malformed("its schema is cut off"))?;
        SchemaElement::read(self.thrift)
    }

    /// Reads the next element and all that is below it.
    fn descend(&mut self, above: &Ancestors) -> Result<()> {
        if above.path.len() > MAX_DEPTH {
            return Err(malformed("its schema nests too deep"));
        }
        let element = self.element()?;
        let mut own = Ancestors {
            path: [&above.path[..], std::slice::from_ref(&element.name)].concat(),
            definition: above.definition + i16::from(element.optional || element.repeated),
            repetition: above.repetition + i16::from(element.repeated),
            parent_repeats: element.repeated,
        };
        if let (Some(physical), 0) = (element.physical, element.children) {
            // The last two steps to a list's values are its `list` and its `element`.
            if above.parent_repeats && own.path.len() > 3 {
                own.path.truncate(own.path.len() - 2);
            }
            let leaf = LeafColumn {
                physical,
                length: element.length,
                meaning: element.meaning(physical),
                max_definition: own.definition,
                max_repetition: own.repetition,
            };
            let dtype = element.dtype(physical);
            let content = element.content();
            let heading = Heading { dtype, content, ..Heading::default() };
            self.columns.push(FieldColumn { leaf, heading, path: own.path });
            return Ok(());
        }
        let first = self.columns.len();
        (0..element.children).try_for_each(|_| self.descend(&own))?;
        mark_group(&mut self.columns[first..], &own);
        Ok(())
    }
}

/// Marks the `members` of a group whose values, put side by side, would not be what it stands for.
fn mark_group(members: &mut [FieldColumn], group: &Ancestors) {
    let names = members.iter().map(|member| member.path.get(group.path.len()).map(String::as_str));
    let lists = || {
        let lists = members.iter().filter(|member| member.leaf.max_repetition > 0);
        lists.filter(|member| !member.heading.aside && member.heading.content != Content::Vector)
    };
    let has_indices = lists().any(|list| list.heading.dtype.is_some_and(|dtype| !dtype.is_float()));
    if group.repetition == 0 && names.eq(SPARK_VECTOR.map(Some)) {
        members[..3].iter_mut().for_each(|member| member.heading.aside = true);
        members[3].heading.content = Content::Vector;
    } else if lists().count() > 1 && (group.repetition > 0 || has_indices) {
        members.iter_mut().for_each(|member| member.heading.content = Content::Nested);
    }
}

/// What an element's values stand for, by its logical type or by the older converted type.
#[derive(Clone, Copy, Default, PartialEq)]
enum Annotation {
    #[default]
    None,
    Text,
    Integer(Dtype),
    Decimal,
    Half,
    Uuid,
    Date,
    Time(TimeUnit),
    Timestamp(TimeUnit),
}

/// A node of the tree. The numbers below are those of `SchemaElement` in Parquet's specification.
#[derive(Default)]
struct SchemaElement {
    name: String,
    physical: Option<Type>,
    length: i32,
    optional: bool,
    repeated: bool,
    children: u64,
    annotation: Annotation,
    scale: i32,
}

impl SchemaElement {
    fn read(thrift: &mut Thrift) -> Result<Self> {
        let (mut element, mut id) = (Self::default(), 0);
        while let Some(field) = thrift.field(&mut id)? {
            match field {
                (1, I32) => element.physical = Some(physical_type(thrift.integer()?)?),
                (2, I32) => element.length = thrift.integer()? as i32,
                (3, I32) => {
                    let repetition = thrift.integer()?;
                    element.optional = repetition == 1;
                    element.repeated = repetition == 2;
                }
                (4, BINARY) => element.name = thrift.name()?,
                (5, I32) => element.children = thrift.count()?,
                (6, I32) => element.annotation = converted_type(thrift.integer()?),
                (7, I32) => element.scale = thrift.integer()? as i32,
                (10, STRUCT) => element.read_logical_type(thrift)?,
                (_, kind) => thrift.skip(kind)?,
            }
        }
        Ok(element)
    }

    /// Reads a union of structs, whose fields are the type's parameters.
    fn read_logical_type(&mut self, thrift: &mut Thrift) -> Result<()> {
        let mut id = 0;
        while let Some((variant, kind)) = thrift.field(&mut id)? {
            if kind != STRUCT {
                return Err(malformed("a logical type is not a struct"));
            }
            let mut bits = 0;
            let mut signed = true;
            let mut unit = TimeUnit::Nanoseconds;
            let mut id = 0;
            while let Some(field) = thrift.field(&mut id)? {
                match (variant, field) {
                    (5, (1, I32)) => self.scale = thrift.integer()? as i32,
                    (7 | 8, (2, STRUCT)) => unit = time_unit(thrift)?,
                    (10, (1, BYTE)) => bits = thrift.byte()?,
                    (10, (2, kind @ (TRUE | FALSE))) => signed = kind == TRUE,
                    (_, (_, kind)) => thrift.skip(kind)?,
                }
            }
            self.annotation = match variant {
                1 | 4 | 12 => Annotation::Text,
                5 => Annotation::Decimal,
                6 => Annotation::Date,
                7 => Annotation::Time(unit),
                8 => Annotation::Timestamp(unit),
                10 => Annotation::Integer(integer_type(bits, signed)),
                14 => Annotation::Uuid,
                15 => Annotation::Half,
                _ => self.annotation,
            };
        }
        Ok(())
    }

    fn meaning(&self, physical: Type) -> LogicalKind {
        let is_bytes = matches!(physical, Type::BYTE_ARRAY | Type::FIXED_LEN_BYTE_ARRAY);
        match self.annotation {
            Annotation::Integer(Dtype::U32 | Dtype::U64) => LogicalKind::Unsigned,
            Annotation::Decimal => LogicalKind::Decimal { scale: self.scale },
            Annotation::Half => LogicalKind::Half,
            Annotation::Uuid if is_bytes => LogicalKind::Uuid,
            Annotation::None if is_bytes => LogicalKind::Binary,
            _ => LogicalKind::Plain,
        }
    }

    fn dtype(&self, physical: Type) -> Option<Dtype> {
        Some(match (physical, self.annotation) {
            (_, Annotation::Decimal) if self.scale > 0 => Dtype::F64,
            (_, Annotation::Decimal) => Dtype::I64,
            (Type::INT32 | Type::INT64, Annotation::Integer(dtype)) => dtype,
            (Type::FIXED_LEN_BYTE_ARRAY, Annotation::Half) => Dtype::F16,
            (Type::BOOLEAN, _) => Dtype::Bool,
            (Type::INT32, _) => Dtype::I32,
            (Type::INT64, _) => Dtype::I64,
            (Type::FLOAT, _) => Dtype::F32,
            (Type::DOUBLE, _) => Dtype::F64,
            _ => return None,
        })
    }

    fn content(&self) -> Content {
        match self.annotation {
            Annotation::Date => Content::Date,
            Annotation::Time(unit) => Content::Time(unit),
            Annotation::Timestamp(unit) => Content::Timestamp(unit),
            _ => Content::Plain,
        }
    }
}

fn physical_type(code: i64) -> Result<Type> {
    Ok(match code {
        0 => Type::BOOLEAN,
        1 => Type::INT32,
        2 => Type::INT64,
        3 => Type::INT96,
        4 => Type::FLOAT,
        5 => Type::DOUBLE,
        6 => Type::BYTE_ARRAY,
        7 => Type::FIXED_LEN_BYTE_ARRAY,
        _ => return Err(malformed("a column has an unknown type")),
    })
}

fn converted_type(code: i64) -> Annotation {
    match code {
        0 | 4 | 19 => Annotation::Text,
        5 => Annotation::Decimal,
        6 => Annotation::Date,
        7 => Annotation::Time(TimeUnit::Milliseconds),
        8 => Annotation::Time(TimeUnit::Microseconds),
        9 => Annotation::Timestamp(TimeUnit::Milliseconds),
        10 => Annotation::Timestamp(TimeUnit::Microseconds),
        11..=14 => Annotation::Integer(integer_type(8 << (code - 11), false)),
        15..=18 => Annotation::Integer(integer_type(8 << (code - 15), true)),
        _ => Annotation::None,
    }
}

fn integer_type(bits: u8, signed: bool) -> Dtype {
    let [with_sign, without] = match bits {
        8 => [Dtype::I8, Dtype::U8],
        16 => [Dtype::I16, Dtype::U16],
        32 => [Dtype::I32, Dtype::U32],
        _ => [Dtype::I64, Dtype::U64],
    };
    if signed { with_sign } else { without }
}

fn time_unit(thrift: &mut Thrift) -> Result<TimeUnit> {
    let mut variant = 0;
    while let Some((_, kind)) = thrift.field(&mut variant)? {
        thrift.skip(kind)?;
    }
    Ok(match variant {
        1 => TimeUnit::Milliseconds,
        2 => TimeUnit::Microseconds,
        _ => TimeUnit::Nanoseconds,
    })
}
