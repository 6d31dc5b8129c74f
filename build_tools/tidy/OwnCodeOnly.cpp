//===- OwnCodeOnly.cpp - Keeps clang-tidy out of other people's headers ---===//
// clang-tidy reports nothing in system headers, but several checks still walk
// all of them, which for MLIR is four fifths of the time. This plugin limits
// every walk to the declarations outside system and precompiled headers.

#include "clang/AST/ASTConsumer.h"
#include "clang/AST/ASTContext.h"
#include "clang/Basic/SourceManager.h"
#include "clang/Frontend/FrontendPluginRegistry.h"

namespace {

class ScopeSetter : public clang::ASTConsumer {
  void HandleTranslationUnit(clang::ASTContext &context) override {
    std::vector<clang::Decl *> own;
    for (clang::Decl *decl : context.getTranslationUnitDecl()->noload_decls())
      if (!decl->isFromASTFile() &&
          !context.getSourceManager().isInSystemHeader(decl->getLocation()))
        own.push_back(decl);
    context.setTraversalScope(own);
  }
};

class OwnCodeOnly : public clang::PluginASTAction {
  std::unique_ptr<clang::ASTConsumer>
  CreateASTConsumer(clang::CompilerInstance &, llvm::StringRef) override {
    return std::make_unique<ScopeSetter>();
  }
  bool ParseArgs(const clang::CompilerInstance &,
                 const std::vector<std::string> &) override {
    return true;
  }
  ActionType getActionType() override { return AddBeforeMainAction; }
};

const clang::FrontendPluginRegistry::Add<OwnCodeOnly>
    kRegistration("own-code-only", "Skips system headers");

} // namespace
