# A script. It writes a source file `output` with the digest of the files in `inputs`, which tells
# whether two machines have the same build.
set(all "")
foreach(input IN LISTS inputs)
  file(SHA256 "${input}" digest)
  string(APPEND all "${digest}")
endforeach()
string(SHA256 digest "${all}")
string(SUBSTRING "${digest}" 0 12 digest)
file(WRITE "${output}" "#include \"lockstep/version.hpp\"
std::string_view lockstep::build_digest() { return \"${digest}\"; }
")
