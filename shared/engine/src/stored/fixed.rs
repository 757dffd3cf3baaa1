//! The fields of a row: little-endian numbers, bytes behind their length, and a flag before an option.

use meterpost_core::Decimal;

use crate::Key;

pub trait Fixed<'a>: Sized {
    fn put(self, out: &mut Vec<u8>);
    fn take(rest: &mut &'a [u8]) -> Option<Self>;
}

/// Writes what reads as bytes.
#[inline(always)]
pub fn sized(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    0u32.put(out);
    let start = out.len();
    write(out);
    let length = (out.len() - start) as u32;
    out[start - size_of::<u32>()..start].copy_from_slice(&length.to_le_bytes());
}

macro_rules! fixed_numbers {
    ($($number:ty),*) => {$(
        impl Fixed<'_> for $number {
            #[inline(always)]
            fn put(self, out: &mut Vec<u8>) {
                out.extend_from_slice(&self.to_le_bytes());
            }

            #[inline(always)]
            fn take(rest: &mut &[u8]) -> Option<Self> {
                let (bytes, after) = rest.split_first_chunk()?;
                *rest = after;
                Some(Self::from_le_bytes(*bytes))
            }
        }
    )*};
}
fixed_numbers!(u8, u16, u32, u64, u128, i64, i128);

impl<'a> Fixed<'a> for &'a [u8] {
    #[inline(always)]
    fn put(self, out: &mut Vec<u8>) {
        (self.len() as u32).put(out);
        out.extend_from_slice(self);
    }

    #[inline(always)]
    fn take(rest: &mut &'a [u8]) -> Option<Self> {
        let length = u32::take(rest)?;
        rest.split_off(..length as usize)
    }
}

impl<'a> Fixed<'a> for &'a str {
    #[inline(always)]
    fn put(self, out: &mut Vec<u8>) {
        self.as_bytes().put(out);
    }

    #[inline(always)]
    fn take(rest: &mut &'a [u8]) -> Option<Self> {
        match <&[u8]>::take(rest)? {
            [] => Some(""),
            bytes => str::from_utf8(bytes).ok(),
        }
    }
}

impl<'a, T: Fixed<'a>> Fixed<'a> for Option<T> {
    #[inline(always)]
    fn put(self, out: &mut Vec<u8>) {
        out.push(self.is_some().into());
        if let Some(value) = self {
            value.put(out);
        }
    }

    #[inline(always)]
    fn take(rest: &mut &'a [u8]) -> Option<Self> {
        match u8::take(rest)? {
            0 => Some(None),
            _ => T::take(rest).map(Some),
        }
    }
}

impl Fixed<'_> for Key {
    #[inline(always)]
    fn put(self, out: &mut Vec<u8>) {
        u128::from_le_bytes(self.0).put(out);
    }

    #[inline(always)]
    fn take(rest: &mut &[u8]) -> Option<Self> {
        Some(Self(u128::take(rest)?.to_le_bytes()))
    }
}

impl Fixed<'_> for Decimal {
    #[inline(always)]
    fn put(self, out: &mut Vec<u8>) {
        let (mantissa, scale) = self.parts();
        mantissa.put(out);
        scale.put(out);
    }

    #[inline(always)]
    fn take(rest: &mut &[u8]) -> Option<Self> {
        Self::from_parts(i128::take(rest)?, u8::take(rest)?)
    }
}
