//! What the shape of the code promises.

mod imports;
mod public_paths;
