//! Turns the statements of one kernel into instructions, and its operands into slots.

use std::collections::HashMap;

use super::arithmetic::{self, Function};
use super::types::variable;
use super::{Action, Conversion, Instruction, SPECIALS, Slot, Transfer, Type};
use crate::{Error, Kind, Result};

/// What a register holds before anything is written to it.
const UNWRITTEN: u64 = u64::MAX;

pub fn invalid(log: impl Into<String>) -> Error {
    Error::InvalidPtx(log.into())
}

#[derive(Default)]
pub struct Decoder<'a> {
    names: HashMap<String, Slot>,
    slots: Vec<u64>,
    code: Vec<Instruction>,
    labels: HashMap<&'a str, usize>,
    /// Each branch and its label, which may be yet to come.
    branches: Vec<(usize, &'a str)>,
    /// The size of the shared variables so far. Each one's name stands for its offset.
    pub shared_bytes: usize,
}

impl<'a> Decoder<'a> {
    pub fn new() -> Self {
        let mut decoder = Self::default();
        for special in SPECIALS {
            for axis in ["x", "y", "z"] {
                decoder.define(format!("{special}.{axis}"), 0);
            }
        }
        // The operand that discards a result.
        decoder.define("_", UNWRITTEN);
        decoder
    }

    /// Gives `name` a new slot, which starts as `value`.
    pub fn define(&mut self, name: impl Into<String>, value: u64) -> Slot {
        let slot = self.slots.len() as Slot;
        self.slots.push(value);
        self.names.insert(name.into(), slot);
        slot
    }

    pub fn label(&mut self, label: &'a str) {
        self.labels.insert(label, self.code.len());
    }

    pub fn statement(&mut self, text: &'a str, line: usize) -> Result {
        let (guard, text) = match text.strip_prefix('@').map(first_word) {
            Some((predicate, rest)) => {
                let slot = self.slot(predicate.trim_start_matches('!'))?;
                (Some((slot, !predicate.starts_with('!'))), rest)
            }
            None => (None, text),
        };
        match first_word(text) {
            ("" | ".pragma", _) => {}
            (".reg", rest) => self.declare(first_word(rest).1)?,
            (".shared", _) => {
                let (name, bytes, alignment) = variable(".shared", text)
                    .ok_or_else(|| invalid(format!("bad variable `{text}`")))?;
                let start = self.shared_bytes.next_multiple_of(alignment);
                self.define(name, start as u64);
                self.shared_bytes = start + bytes;
            }
            (opcode, rest) => {
                let actions = self.actions(opcode, &operands(rest))?;
                self.code.extend(actions.into_iter().map(|action| Instruction {
                    guard,
                    action,
                    line,
                }));
            }
        }
        Ok(())
    }

    /// The first value of each slot, and the code.
    pub fn finish(mut self) -> Result<(Vec<u64>, Vec<Instruction>)> {
        for (branch, label) in self.branches {
            let target = self.labels.get(label);
            let &target = target.ok_or_else(|| invalid(format!("unknown label `{label}`")))?;
            self.code[branch].action = Action::Branch { target };
        }
        Ok((self.slots, self.code))
    }

    /// `names` is a list, in which `%r<3>` stands for `%r0, %r1, %r2`.
    fn declare(&mut self, names: &str) -> Result {
        for name in operands(names) {
            let Some((stem, count)) = name.trim_end_matches('>').split_once('<') else {
                self.define(name, UNWRITTEN);
                continue;
            };
            let count: u32 =
                count.parse().map_err(|_| invalid(format!("bad registers `{name}`")))?;
            for n in 0..count {
                self.define(format!("{stem}{n}"), UNWRITTEN);
            }
        }
        Ok(())
    }

    fn actions(&mut self, opcode: &str, operands: &[&'a str]) -> Result<Vec<Action>> {
        let unknown = || Kind::UnknownOpcode.because(opcode);
        let action = match (&opcode.split('.').collect::<Vec<_>>()[..], operands) {
            (["ret" | "exit"], []) => Action::Return,
            (["bra"] | ["bra", "uni"], [label]) => {
                self.branches.push((self.code.len(), label));
                Action::Branch { target: 0 }
            }
            (["bar", "sync"], ["0"]) => Action::Barrier,
            (["ld", "shared", form @ ..], [values, address]) => {
                Action::LoadShared(self.transfer(form, values, address)?.ok_or_else(unknown)?)
            }
            (["st", "shared", form @ ..], [address, values]) => {
                Action::StoreShared(self.transfer(form, values, address)?.ok_or_else(unknown)?)
            }
            (["ld", "param", form @ ..], [values, address]) => {
                Action::LoadParameter(self.transfer(form, values, address)?.ok_or_else(unknown)?)
            }
            (
                ["ld", "global", "nc", form @ ..] | ["ld", "global", form @ ..] | ["ld", form @ ..],
                [values, address],
            ) => Action::Load(self.transfer(form, values, address)?.ok_or_else(unknown)?),
            (["st", "global", form @ ..] | ["st", form @ ..], [address, values]) => {
                Action::Store(self.transfer(form, values, address)?.ok_or_else(unknown)?)
            }
            (["red", "or", "b32"] | ["red", "global", "or", "b32"], [address, bits]) => {
                Action::SetBits(self.transfer(&["b32"], bits, address)?.ok_or_else(unknown)?)
            }
            (["cvt", modifiers @ ..], [to, from]) => {
                let conversion = Conversion::parse(modifiers).ok_or_else(unknown)?;
                Action::Convert { conversion, to: self.slot(to)?, from: self.slot(from)? }
            }
            (["mov", ty], [to, from]) if to.starts_with('{') || from.starts_with('{') => {
                return self.halves(ty, to, from)?.ok_or_else(unknown);
            }
            _ => match (arithmetic::lookup(opcode).ok_or_else(unknown)?, operands) {
                ((function, arity), [to, from @ ..]) if from.len() == arity => {
                    self.compute(function, to, from)?
                }
                _ => return Err(invalid(format!("wrong number of operands for {opcode}"))),
            },
        };
        Ok(vec![action])
    }

    fn compute(&mut self, function: Function, to: &str, from: &[&str]) -> Result<Action> {
        Ok(Action::Compute { function, to: self.slot(to)?, from: self.slots(from)? })
    }

    /// A `mov` that joins two halves or parts them, or `None` if it is of any other form.
    fn halves(&mut self, ty: &str, to: &str, from: &str) -> Result<Option<Vec<Action>>> {
        let width = match ty {
            "b32" => "16",
            "b64" => "32",
            _ => return Ok(None),
        };
        let join: Function = |low, high, width| low & ((1 << width) - 1) | high << width;
        let part: Function = |whole, shift, _| whole >> shift;
        Ok(match (&vector(to)[..], &vector(from)[..]) {
            (&[whole], &[low, high]) => {
                Some(vec![self.compute(join, whole, &[low, high, width])?])
            }
            (&[low, high], &[whole]) => Some(vec![
                self.compute(part, low, &[whole, "0"])?,
                self.compute(part, high, &[whole, width])?,
            ]),
            _ => None,
        })
    }

    /// The operands of a load or store, or `None` if its `form` is not like `u32` or `v4.f32`.
    fn transfer(&mut self, form: &[&str], values: &str, address: &str) -> Result<Option<Transfer>> {
        let (count, ty) = match form {
            [ty] => (1, Type::parse(ty)),
            ["v2", ty] => (2, Type::parse(ty)),
            ["v4", ty] => (4, Type::parse(ty).filter(|ty| ty.bits < 64)),
            _ => return Ok(None),
        };
        let Some(ty) = ty else { return Ok(None) };
        let values = vector(values);
        if values.len() != usize::from(count) {
            return Err(invalid(format!("{} values are given for {count}", values.len())));
        }
        let sum = address.trim_matches(['[', ']']);
        let (base, offset) = sum.split_once('+').unwrap_or((sum, "0"));
        let offset =
            literal(offset.trim()).ok_or_else(|| invalid(format!("bad address {address}")))?;
        let (values, base) = (self.slots(&values)?, self.slot(base.trim())?);
        Ok(Some(Transfer { ty, count, values, base, offset: offset.cast_signed() }))
    }

    fn slots<const N: usize>(&mut self, operands: &[&str]) -> Result<[Slot; N]> {
        let mut slots = [0; N];
        for (slot, operand) in slots.iter_mut().zip(operands) {
            *slot = self.slot(operand)?;
        }
        Ok(slots)
    }

    fn slot(&mut self, operand: &str) -> Result<Slot> {
        if let Some(&slot) = self.names.get(operand) {
            return Ok(slot);
        }
        let value = literal(operand).ok_or_else(|| invalid(format!("unknown name `{operand}`")))?;
        Ok(self.define(operand, value))
    }
}

/// The bits of a decimal or hexadecimal integer, or of a float in the exact `0f` or `0d` form.
fn literal(text: &str) -> Option<u64> {
    let text = text.trim_end_matches('U');
    match text.split_at_checked(2) {
        Some(("0x" | "0X" | "0f" | "0F" | "0d" | "0D", hex)) => u64::from_str_radix(hex, 16).ok(),
        _ => text.parse::<i128>().ok().map(|value| value as u64),
    }
}

fn first_word(text: &str) -> (&str, &str) {
    text.split_once(char::is_whitespace).map_or((text, ""), |(word, rest)| (word, rest.trim()))
}

/// Splits at the commas that are outside braces.
fn operands(text: &str) -> Vec<&str> {
    let mut inside = false;
    let pieces = text.split(|c| {
        inside = c == '{' || inside && c != '}';
        c == ',' && !inside
    });
    pieces.map(str::trim).filter(|piece| !piece.is_empty()).collect()
}

/// The elements of `{a, b}`, or a lone operand.
fn vector(operand: &str) -> Vec<&str> {
    operands(operand.trim_matches(['{', '}']))
}
