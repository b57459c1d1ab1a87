cmake_minimum_required(VERSION 3.18)
project(nearproof LANGUAGES CXX)
add_subdirectory(pipeline/native)
