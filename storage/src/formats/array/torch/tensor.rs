//! Finds the tensors in a pickle from `torch.save`, by the calls that would rebuild them.

use std::collections::HashSet;

use spmill_matrix::Dtype;

use super::pickle::{Item, ItemId, Pickle};
use crate::text::quote;

/// The deepest that containers are searched.
const MAX_DEPTH: usize = 32;

/// The longest key that can be part of a tensor's name.
const MAX_KEY: usize = 256;

/// As in NumPy.
const MAX_AXES: usize = 64;

/// Each type, with the name of its class of storage and its own name.
const TYPES: [(Dtype, &str, &str); 13] = [
    (Dtype::F16, "HalfStorage", "float16"),
    (Dtype::Bf16, "BFloat16Storage", "bfloat16"),
    (Dtype::F32, "FloatStorage", "float32"),
    (Dtype::F64, "DoubleStorage", "float64"),
    (Dtype::I8, "CharStorage", "int8"),
    (Dtype::I16, "ShortStorage", "int16"),
    (Dtype::I32, "IntStorage", "int32"),
    (Dtype::I64, "LongStorage", "int64"),
    (Dtype::U8, "ByteStorage", "uint8"),
    (Dtype::U16, "", "uint16"),
    (Dtype::U32, "", "uint32"),
    (Dtype::U64, "", "uint64"),
    (Dtype::Bool, "BoolStorage", "bool"),
];

/// Attributes that only hold others, in torch's modules and PyG's data, and so are no part of a name.
const HOLDERS: [&[u8]; 8] = [
    b"_modules",
    b"_parameters",
    b"_buffers",
    b"_store",
    b"_mapping",
    b"_global_store",
    b"_node_store_dict",
    b"_edge_store_dict",
];

/// Some of the values in one of the archive's storages. Its offset and strides count values.
pub(super) struct View<'p> {
    pub storage: &'p [u8],
    pub dtype: Dtype,
    pub offset: u64,
    pub axes: Vec<u64>,
    pub strides: Vec<u64>,
}

pub(super) enum Tensor<'p> {
    Dense(View<'p>),
    Sparse { axes: Vec<u64>, indices: Indices<View<'p>>, values: View<'p> },
}

/// The arrays that place a sparse tensor's values.
pub(crate) enum Indices<A> {
    /// COO, with the rows above the columns.
    Coordinates(A),
    /// CSR, whose `major` axis is 0, or CSC.
    Compressed { major: usize, offsets: A, indices: A },
}

/// A tensor, or what it has that is not read.
pub(super) type Found<'p> = Result<Tensor<'p>, String>;

impl<'p> Pickle<'p> {
    /// Visits each tensor, with the keys and the positions that lead to it, joined by dots.
    pub fn each_tensor(&self, visit: &mut dyn FnMut(&str, Found<'p>)) {
        self.search(self.root, &mut String::new(), 0, &mut HashSet::new(), visit);
    }

    fn search(
        &self,
        id: ItemId,
        name: &mut String,
        depth: usize,
        searched: &mut HashSet<ItemId>,
        visit: &mut dyn FnMut(&str, Found<'p>),
    ) {
        if let Some(tensor) = self.tensor(id, 0) {
            return visit(name, tensor);
        }
        // A container is searched once, so that circles end.
        let Some(object) = self.object(id).filter(|_| depth < MAX_DEPTH && searched.insert(id))
        else {
            return;
        };
        let members = object
            .members
            .iter()
            .enumerate()
            .map(|(index, &member)| (Some(index.to_string()), member));
        let entries = object.entries.iter().map(|&[key, value]| (self.key(key), value));
        // A named tuple is made from its members.
        let arguments = object.call.map(|[_, arguments]| arguments);
        let unnamed = object.state.into_iter().chain(arguments).map(|id| (Some(String::new()), id));
        for (key, value) in members.chain(entries).chain(unnamed) {
            let (Some(key), len) = (key, name.len()) else { continue };
            if !key.is_empty() && !HOLDERS.contains(&key.as_bytes()) {
                name.push_str(if len > 0 { "." } else { "" });
                name.push_str(&key);
            }
            self.search(value, name, depth + 1, searched, visit);
            name.truncate(len);
        }
    }

    /// Spells a dict's key. The parts of a tuple, such as PyG's type of edge, are joined by `__`.
    fn key(&self, id: ItemId) -> Option<String> {
        let plain = |id: ItemId| match *self.item(id) {
            Item::Text(text) if text.len() <= MAX_KEY => {
                Some(String::from_utf8_lossy(text).into_owned())
            }
            Item::Integer(value) => Some(value.to_string()),
            _ => None,
        };
        match self.members(id) {
            parts if (1..=4).contains(&parts.len()) => {
                Some(parts.iter().map(|&part| plain(part)).collect::<Option<Vec<_>>>()?.join("__"))
            }
            _ => plain(id),
        }
    }

    /// Returns `None` unless the item is a tensor. It is inside so many `wrappers`.
    fn tensor(&self, id: ItemId, wrappers: usize) -> Option<Found<'p>> {
        let [function, arguments] = self.object(id)?.call?;
        self.rebuilt(function, arguments, wrappers)
    }

    fn rebuilt(&self, function: ItemId, arguments: ItemId, wrappers: usize) -> Option<Found<'p>> {
        let name =
            self.torch_name(function)?.strip_prefix(b"_rebuild_").filter(|_| wrappers < 4)?;
        let unknown = || format!("it is rebuilt as {}, in a way that is not read", quote(name));
        let found = match (name, self.members(arguments)) {
            (b"parameter" | b"parameter_with_state", &[data, ..]) => {
                self.tensor(data, wrappers + 1)
            }
            (b"from_type" | b"from_type_v2", &[function, _, arguments, ..]) => {
                self.rebuilt(function, arguments, wrappers + 1)
            }
            (b"tensor" | b"tensor_v2", arguments) => {
                self.view(arguments, None).map(|view| view.map(Tensor::Dense))
            }
            (b"tensor_v3", arguments @ &[_, _, _, _, _, _, dtype, ..]) => {
                self.view(arguments, Some(dtype)).map(|view| view.map(Tensor::Dense))
            }
            (b"sparse_tensor", &[layout, parts]) => {
                self.sparse(layout, self.members(parts), wrappers + 1)
            }
            _ => None,
        };
        Some(found.unwrap_or_else(|| Err(unknown())))
    }

    /// Reads the arguments of a dense tensor. Its type is its storage's, unless a `dtype` is given.
    fn view(
        &self,
        arguments: &[ItemId],
        dtype: Option<ItemId>,
    ) -> Option<Result<View<'p>, String>> {
        let &[storage, offset, axes, strides, ref more @ ..] = arguments else { return None };
        let Item::External(storage) = *self.item(storage) else { return None };
        let &[_, class, storage, ..] = self.members(storage) else { return None };
        let name = self.torch_name(dtype.unwrap_or(class)).filter(|name| !name.is_empty())?;
        let Some(&(dtype, ..)) =
            TYPES.iter().find(|(_, class, own)| [class.as_bytes(), own.as_bytes()].contains(&name))
        else {
            return Some(Err(format!("its type {} is not read", quote(name))));
        };
        let mut flags = more
            .iter()
            .take(4)
            .filter_map(|&id| self.object(id))
            .flat_map(|flags| flags.entries.iter().take(4));
        if flags.any(|&[flag, value]| {
            self.text(flag) == Some(b"neg") && matches!(self.item(value), Item::Truth(true))
        }) {
            return Some(Err("it is negated only by a flag".into()));
        }
        let (axes, strides) = (self.naturals(axes)?, self.naturals(strides)?);
        let (storage, offset) = (self.text(storage)?, self.natural(offset)?);
        (axes.len() == strides.len()).then_some(Ok(View { storage, dtype, offset, axes, strides }))
    }

    fn sparse(&self, layout: ItemId, parts: &[ItemId], wrappers: usize) -> Option<Found<'p>> {
        let [_, arguments] = self.object(layout)?.call?;
        let layout = self.text(*self.members(arguments).first()?)?;
        let view = |id: ItemId| match self.tensor(id, wrappers)? {
            Ok(Tensor::Dense(view)) => Some(view),
            _ => None,
        };
        let (indices, values, axes) = match (layout, parts) {
            (b"torch.sparse_coo", &[indices, values, axes, ..]) => {
                (Indices::Coordinates(view(indices)?), values, axes)
            }
            (b"torch.sparse_csr" | b"torch.sparse_csc", &[offsets, indices, values, axes]) => {
                let major = usize::from(layout.ends_with(b"csc"));
                (
                    Indices::Compressed { major, offsets: view(offsets)?, indices: view(indices)? },
                    values,
                    axes,
                )
            }
            _ => return Some(Err(format!("its layout {} is not read", quote(layout)))),
        };
        Some(Ok(Tensor::Sparse { axes: self.naturals(axes)?, indices, values: view(values)? }))
    }

    /// Reads a tuple of sizes, or the `torch.Size` that is made from one.
    fn naturals(&self, id: ItemId) -> Option<Vec<u64>> {
        let tuple = match self.object(id)?.call {
            Some([_, arguments]) => *self.members(arguments).first()?,
            None => id,
        };
        let members = Some(self.members(tuple)).filter(|members| members.len() <= MAX_AXES)?;
        members.iter().map(|&member| self.natural(member)).collect()
    }
}
